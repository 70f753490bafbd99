import re
import subprocess
import sys

import pytest

import causalturn
from causalturn import load_config


def run_with_import_log(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "causalturn", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    output, imported = run_with_import_log("--help")
    assert "transcribe" in output
    assert not imported & {"torch", "numpy", "pydantic", "transformers"}


def test_dry_run_of_a_new_run_imports_no_model_library(tmp_path):
    output, imported = run_with_import_log("run", "quickstart", "--out", tmp_path, "--dry-run")
    assert output.count("pending") == 4
    assert not imported & {"torch", "transformers"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["transcribe", "absent.wav"], "absent.wav: no such file"),
        (["run", "smoke"], "--out"),
        (["frobnicate"], "frobnicate"),
        (["score", "absent.jsonl", "absent.jsonl"], "cannot read absent.jsonl"),
    ],
)
def test_bad_input_is_one_line_and_status_two(cli, arguments, message):
    result = cli.run_unchecked(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["trian"], "train"),
        (["test"], None),
        (["transcribe", "--mic"], "--microphone"),
        (["run", "smoke", "--dryrun"], "--dry-run"),
        (["run", "smoke", "--out"], None),
        (["prepare", "x", "--outer-join"], None),
        (["run", "smoke", "model.lang=es", "--out", "x"], "'language'"),
        (["run", "smoke", "train.save_steps=9", "--out", "x"], None),
    ],
)
def test_only_a_near_match_is_suggested(cli, arguments, expected):
    suggestion = re.search(r"you mean (\S+)\?", cli.expect_error(*arguments))
    assert (suggestion and suggestion[1]) == expected


def test_terminal_escapes_in_an_error_are_printed_as_text(cli, tmp_path):
    message = cli.expect_error("run", "\x1b[2Jmine.yaml", "--out", tmp_path)
    assert message.isprintable()
    assert "[2Jmine.yaml" in message


def test_version_is_that_of_the_package(cli):
    assert cli("--version").out == f"causalturn {causalturn.__version__}\n"


def test_a_listed_preset_can_be_copied(cli, tmp_path):
    assert "Every stage" in dict(line.split(maxsplit=1) for line in cli("presets").out.splitlines())["smoke"]
    (tmp_path / "mine.yaml").write_text(cli("presets", "smoke").out)
    assert load_config(tmp_path / "mine.yaml") == load_config("smoke")
    assert "not a preset" in cli.expect_error("presets", "smok")


def test_a_missing_extra_says_what_to_install(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path / "cache"))
    assert "pip install '.[tts]'" in cli.expect_error("synth", "smoke", "--out", tmp_path / "run")
