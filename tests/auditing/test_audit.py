import csv
import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from causalturn.auditing.external_datasets import LabeledClip, observe_clip
from causalturn.auditing.findings import Audit
from causalturn.auditing.leakage import MEASURED_LIMITS, run_prefix_test
from causalturn.core.samples import SAMPLE_RATE
from causalturn.data.pool import read_pool
from causalturn.experiments.compositions import build_run_configs
from causalturn.experiments.config import load_config
from causalturn.labeling.markers import END_MARKER
from tests.support.labeled_clips import build_causal_clips, get_finding_tests
from tests.support.tones import SENTENCES, synthesize_tones, write_rows

LEAKY_COMPOSITIONS = ["offline", "truncated", "mixed", "optional-silence", "same-audio", "opposed"]


@pytest.fixture
def build_run(cli, config, tmp_path):
    def build(*overrides):
        cli("synth", config, "pool.size=200", *overrides, "--out", tmp_path / "run")
        return tmp_path / "run"

    return build


def export_pool(run_directory):
    """Render a run's training examples as an external dataset."""
    directory, rows = run_directory.with_name("exported"), []
    directory.mkdir()
    for index, example in enumerate(read_pool(run_directory / "pool").train):
        soundfile.write(directory / f"{index}.wav", example.render_audio(), SAMPLE_RATE, "FLOAT")
        rows.append({"audio": f"{index}.wav", "text": example.target})
    return write_rows(directory / "labels.jsonl", rows)


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def get_coverage(result):
    return {row["test"]: (row["judged"], row["out_of"], row["status"]) for row in result.json["coverage"]}


@pytest.mark.parametrize("name", LEAKY_COMPOSITIONS)
def test_leaky_composition_is_detected_as_a_pool_and_as_audio(cli, config, build_run, name):
    shares = build_run_configs(load_config(config, [f"compare.compositions=[{name}]"]))[name][0].pool.shares
    run_directory = build_run(f"pool.shares={json.dumps(shares)}")
    for path in (run_directory, export_pool(run_directory)):
        result = cli.run_unchecked("audit", path, "--json")
        assert result.status == 1
        assert "prefix" in get_finding_tests(result)
        assert "twin" in get_finding_tests(result) or name not in ("same-audio", "opposed")


@pytest.mark.parametrize("seed", range(10))
def test_causal_pool_passes(cli, build_run, seed):
    result = cli("audit", build_run(f"seed={seed}"), "--json").json
    assert (result["leak"], result["verdict"]) == (False, "pass")


def test_causal_pool_passes_as_audio(cli, build_run):
    assert cli("audit", export_pool(build_run()), "--json").json["verdict"] == "pass"


def test_smallest_pool_is_conclusive(cli, build_run):
    assert cli("audit", build_run("pool.size=8")).out.splitlines()[-1].startswith("No leak")


@pytest.mark.parametrize("schema", ["clip_end", "next_speaker"])
def test_five_percent_of_leaky_rows_are_detected_and_stop_a_run(cli, config, build_run, schema):
    overrides = ("pool.size=200", f"pool.shares.{schema}=5.3")
    run_directory = build_run(*overrides)
    assert cli.run_unchecked("audit", run_directory).status == 1
    assert cli.run_unchecked("audit", export_pool(run_directory)).status == 1
    assert "study_of_leaks" in cli.expect_error("run", config, *overrides, "--out", run_directory)
    assert not (run_directory / "adapter").exists()
    cli("train", config, *overrides, "study_of_leaks=true", "--out", run_directory)
    assert (run_directory / "adapter").exists()


def test_pool_whose_holdout_is_a_renamed_copy_of_training_audio_is_a_leak(cli, build_run, tmp_path):
    directory = build_run() / "pool"
    rows = pyarrow.parquet.read_table(directory / "train.parquet").slice(0, 5).to_pylist()
    for index, row in enumerate(rows):
        timeline = json.loads(row["timeline"]) | {"speaker": "copy", "audio_hash": ""}
        (span,) = timeline["spans"]
        span["path"] = str(shutil.copy(span["path"], tmp_path / f"{index} (1).wav"))
        row["timeline"] = json.dumps(timeline)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), directory / "holdout.parquet")
    result = cli.run_unchecked("audit", directory)
    assert result.status == 1
    assert "leak, shared speakers: 5 of 5" in result.out


def test_finding_lists_its_examples_repair_and_every_row(cli, write_labels, tmp_path):
    premature = ("0.3 red and green", True, {"text": f"<b>red</b> and green{END_MARKER}"})
    path, report = write_labels([*build_causal_clips(), *[premature] * 5]), tmp_path / "audit.html"
    finding = cli.run_unchecked("audit", path, "--json", "--report", report).json["findings"][0]
    assert (finding["test"], finding["count"], len(finding["examples"])) == ("prefix", 5, 3)
    assert finding["rows"] == [f"line {index + 1} (labels-{index}.wav)" for index in range(60, 65)]
    assert finding["examples"][0]["place"] == finding["rows"][0]
    assert all(text in cli.run_unchecked("audit", path).out for text in ("labels-60.wav", finding["repair"]))
    assert all(text in report.read_text() for text in ("data:audio/mpeg", "&lt;b&gt;red", *finding["rows"]))


def test_brief_sound_after_the_silence_of_a_firing_clip_is_not_judged(cli, write_labels):
    path = write_labels([*build_causal_clips(), *[("0.3 red and green 0.5 blue", True, {})] * 8])
    rows = read_rows(path)
    # The clip stops 0.15 s into "blue", which its transcript does not have.
    changes = {"duration": 2.0, "text": f"red and green{END_MARKER}"}
    result = cli("audit", write_rows(path, rows[:60] + [row | changes for row in rows[60:]]), "--json")
    assert (result.json["findings"], get_coverage(result)["prefix"]) == ([], (32, 40, "judged"))


@pytest.mark.usefixtures("write_labels")  # It disables the VAD.
@pytest.mark.parametrize(("duration", "severity"), [(1.35, "leak"), (1.25, "warning")])
def test_cuts_at_the_end_of_speech_have_a_lower_tolerance_than_cuts_inside_a_word(tmp_path, duration, severity):
    def observe_firing_clip(audio):
        return observe_clip(LabeledClip("row", tmp_path, f"red and green{END_MARKER}"), audio).observation

    audio, _ = synthesize_tones("0.3 red and green 0.7")
    rows = [observe_firing_clip(audio)] * 970 + [observe_firing_clip(audio[: round(duration * SAMPLE_RATE)])] * 30
    _, finding = run_prefix_test(rows, MEASURED_LIMITS)
    assert (finding.count, finding.severity) == (30, severity)


def test_two_errors_in_a_small_dataset_are_a_warning(cli, write_labels):
    result = cli("audit", write_labels([*build_causal_clips(), *[("0.3 red and green", True, {})] * 2]), "--json")
    assert "prefix" in get_finding_tests(result, "warning")


def test_report_replaces_only_an_earlier_report(cli, write_labels, tmp_path):
    path, report = write_labels(build_causal_clips()), tmp_path / "audit.html"
    cli("audit", path, "--report", report)
    assert "--overwrite" in cli.expect_error("audit", path, "--report", report)
    cli("audit", path, "--report", report, "--overwrite")
    (tmp_path / "notes.html").write_text("notes")
    for other_file in (tmp_path / "notes.html", path):
        content = other_file.read_bytes()
        cli.expect_error("audit", path, "--report", other_file, "--overwrite")
        assert other_file.read_bytes() == content


def test_version_1_audit_with_a_finding_opens(tmp_path):
    clip = {"place": "train row 3 (clip_end, from a)", "text": "Red.", "audio": None, "row": ["train", 3]}
    finding = {"test": "prefix", "severity": "leak", "count": 1, "out_of": 9, "problem": "p", "repair": "r"}
    record = {"name": "pool", "examples": 9, "findings": [finding | {"examples": [clip]}], "untested": []}
    (tmp_path / "audit.json").write_text(json.dumps({"format": "causalturn-audit", "version": 1, **record}))
    audit = Audit.read(tmp_path / "audit.json")
    assert (audit.verdict, audit.leaks[0].examples[0].location) == ("leak", clip["place"])


def test_opposite_labels_on_identical_audio_are_twins(cli, write_labels):
    twins = [("0.3 red and green 0.2", fires, {"seed": 1}) for fires in (False, True)]
    assert get_finding_tests(cli.run_unchecked("audit", write_labels(build_causal_clips() + twins), "--json")) == {
        "twin"
    }


def test_evaluation_set_without_trailing_silence_is_a_phantom_condition(cli, write_labels):
    test_path = write_labels([("0.3 red and green", False, {})] * 5, "evaluation")
    result = cli.run_unchecked("audit", write_labels(build_causal_clips()), "--test", test_path, "--json")
    assert get_finding_tests(result) == {"phantom condition"}


def test_shared_speakers_are_a_leak(cli, write_labels):
    path = write_labels(build_causal_clips(speaker="a") + build_causal_clips(8, speaker="a", split="test"))
    assert get_finding_tests(cli.run_unchecked("audit", path, "--json")) == {"shared speakers"}


def test_context_that_always_agrees_is_a_leak_until_conflicting_contexts_are_added(cli, write_labels):
    clips = [(script, fires, {"context": f"{script.split()[1]}, violet"}) for script, fires, _ in build_causal_clips()]
    assert get_finding_tests(cli.run_unchecked("audit", write_labels(clips), "--json")) == {"agreeing context"}
    cli("audit", write_labels(clips + build_causal_clips(24, context="violet, umber")))


def test_digital_silence_and_predictive_speaker_source_or_length_are_warnings(cli, write_labels):
    clips = [
        (f"{0.3 + 3 * fires} red and green {0.7 * fires}", fires, {"speaker": fires, "source": fires})
        for fires in (0, 1) * 20
    ]
    warnings = get_finding_tests(cli("audit", write_labels(clips, noise=0), "--json"), "warning")
    assert warnings >= {"digital silence", *(f"predictable from {name}" for name in ("speaker", "source", "length"))}


@pytest.mark.parametrize("seed", range(3))
def test_random_labels_on_clips_with_short_tails_are_inconclusive(cli, write_labels, seed):
    labels = (np.random.default_rng(seed).random(80) < 0.5).tolist()
    path = write_labels([(f"0.3 {SENTENCES[index % 4]} 0.2", fires, {}) for index, fires in enumerate(labels)])
    result = cli.run_unchecked("audit", path, "--json")
    assert (result.status, result.json["verdict"], result.json["leak"]) == (3, "inconclusive", False)
    assert get_coverage(result)["prefix"] == (0, sum(labels), "inconclusive")
    assert get_coverage(result)["learnability"] == (80, 80, "inconclusive")
    assert cli.run_unchecked("audit", path).out.splitlines()[-1].startswith("Inconclusive (prefix, twin, learnability)")


def test_too_few_rows_are_inconclusive(cli, write_labels):
    assert cli.run_unchecked("audit", write_labels(build_causal_clips(16))).status == 3


def test_labels_that_never_hold_through_a_silence_teach_a_timeout(cli, write_labels):
    clips = build_causal_clips()
    assert not cli("audit", write_labels(clips), "--json").json["findings"]
    without_pauses = [clip for clip in clips if not clip[0].endswith("and 0.7")]
    assert get_finding_tests(cli("audit", write_labels(without_pauses), "--json"), "warning") == {"timeout"}


def test_probe_learns_causal_labels_and_ranks_the_flipped_ones(cli, write_labels):
    clips = build_causal_clips(160)
    for index in (5, 41):
        clips[index] = (clips[index][0], not clips[index][1], {})
    probe = cli.run_unchecked("audit", write_labels(clips), "--json").json["learnability"]
    assert (probe["accuracy"], probe["majority_accuracy"]) == (pytest.approx(158 / 160, abs=1e-3), 0.5)
    assert {row["location"] for row in probe["contradictions"]} == {"line 6 (labels-5.wav)", "line 42 (labels-41.wav)"}


def write_csv(path, rows):
    with path.with_suffix(".csv").open("w", newline="") as file:
        csv.writer(file).writerows([("File", "Transcript"), *((row["audio"], row["text"]) for row in rows)])
    return path.with_suffix(".csv")


def write_nemo(path, rows):
    return write_rows(
        path.with_suffix(".json"), [{"audio_filepath": row["audio"], "text": row["text"]} for row in rows]
    )


def write_parquet(path, rows):
    rows = [row | {"audio": {"bytes": (path.parent / row["audio"]).read_bytes(), "path": None}} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def write_saved_dataset(path, rows):
    from datasets import Dataset

    Dataset(pyarrow.parquet.read_table(write_parquet(path, rows))).save_to_disk(path.with_suffix(""))
    return path.with_suffix("")


def write_lhotse(path, rows):
    from lhotse import CutSet, Recording, SupervisionSegment

    cuts = [Recording.from_file(path.parent / row["audio"]).to_cut() for row in rows]
    for cut, row in zip(cuts, rows, strict=True):
        cut.supervisions = [SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=row["text"])]
    CutSet.from_cuts(cuts).to_file(path.with_suffix(".jsonl.gz"))
    return path.with_suffix(".jsonl.gz")


@pytest.mark.parametrize("write_format", [write_csv, write_nemo, write_parquet, write_saved_dataset, write_lhotse])
def test_every_format_gives_the_same_findings(cli, write_labels, write_format, tmp_path):
    path = write_labels([*build_causal_clips(), *[("0.3 red red red", True, {})] * 5])
    result = cli.run_unchecked(
        "audit", write_format(path, read_rows(path)), "--json", "--report", tmp_path / "audit.html"
    )
    assert (result.status, result.json["examples"]) == (1, 65)
    assert {(finding["test"], finding["count"]) for finding in result.json["findings"]} == {("prefix", 5), ("twin", 5)}


@pytest.mark.parametrize("write_format", [write_rows, write_parquet])
def test_smart_turn_format_is_audited_without_text(cli, write_labels, write_format, monkeypatch):
    def write_smart_turn(clips):
        path = write_labels(clips)
        rows = [
            {"audio": row["audio"], "endpoint_bool": END_MARKER in row["text"], "language": "eng", "spoken_text": None}
            for row in read_rows(path)
        ]
        return write_format(path, rows)

    leaky = cli.run_unchecked(
        "audit", write_smart_turn([*build_causal_clips(), *[("0.3 red", True, {})] * 5]), "--json"
    )
    assert (leaky.status, get_finding_tests(leaky)) == (1, {"prefix"})

    clips = build_causal_clips()
    path = write_smart_turn(clips)
    result = cli.run_unchecked("audit", path, "--json")
    assert result.status == 3
    assert (get_coverage(result)["prefix"], get_coverage(result)["twin"]) == (
        (32, 32, "judged"),
        (0, 60, "inconclusive"),
    )

    transcripts = [" ".join(filter(str.isalpha, script.split())) for script, _, _ in clips]
    monkeypatch.setattr("causalturn.inference.transcripts.transcribe_with_cache", lambda *_, **__: transcripts)
    assert cli("audit", path, "--transcriber", "any", "--json").json["verdict"] == "pass"


def test_other_marker_must_be_named(cli, write_labels):
    path = write_labels(build_causal_clips())
    path.write_text(path.read_text().replace(END_MARKER, "</s>"))
    assert "--marker" in cli.expect_error("audit", path)
    cli("audit", path, "--marker", "</s>")


def test_row_without_a_label_or_audio_is_named_and_skipped(cli, write_labels):
    path = write_labels(build_causal_clips())
    write_rows(path, [*read_rows(path), {"audio": "labels-0.wav"}, {"audio": "missing.wav", "text": "red"}])
    result = cli("audit", path, "--json")
    assert result.json["examples"] == 60
    assert all(text in result.err for text in ("line 61: it has no label", "line 62", "2 of 62 rows"))


def test_run_that_tunes_its_policy_on_digital_silence_gets_a_warning(cli, config, tmp_path):
    assert "phantom condition" in cli("train", config, "eval.conditions=[zeros]", "--out", tmp_path).err
