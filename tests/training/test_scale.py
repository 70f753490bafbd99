"""Two processes on loopback against a single process."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from causalturn.models.adapter_record import ADAPTER_WEIGHTS

# Batches of one, two or three examples: uneven shards, and sometimes an empty one.
SETTINGS = ("train.steps=30", "train.batch_seconds=6", "train.save_every=5", "train.learning_rate=1e-3", "eval.clips=2")
SETTINGS += ("eval.sets.tones.test.0.count=5", "eval.detectors=[gate]", "pool.holdout_size=9")


def launch_processes(preset, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    bin_directory = Path(sys.executable).parent
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    environment["PATH"] = f"{bin_directory}{os.pathsep}{environment['PATH']}"
    command = [bin_directory / "accelerate", "launch", "--config_file", f"recipes/scale/{preset}.yaml"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "causalturn", *arguments]
    return subprocess.Popen(
        list(map(str, command)), env=environment | {"DS_ACCELERATOR": "cpu"}, stderr=subprocess.PIPE, text=True
    )


def read_json(run, name):
    return json.loads((run / name).read_text())


@pytest.fixture(scope="module")
def single_process_run(cli, config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single-process")
    cli("run", config, *SETTINGS, "--out", directory)
    return directory


@pytest.mark.parametrize("preset", ["ddp", "zero2"])
def test_two_processes_killed_and_resumed_match_a_single_process(preset, config, single_process_run, tmp_path):
    import psutil

    command = ("run", config, *SETTINGS, "--out", tmp_path)
    killed = launch_processes(preset, *command)
    while not (tmp_path / "training/checkpoint.safetensors").exists():
        assert killed.poll() is None, killed.stderr.read()
        time.sleep(0.01)
    for process in (*psutil.Process(killed.pid).children(recursive=True), killed):
        process.send_signal(signal.SIGKILL)
    killed.communicate()
    resumed = launch_processes(preset, *command)
    stderr = resumed.communicate(timeout=300)[1]
    assert resumed.returncode == 0, stderr
    assert stderr.count("resuming after step") == 1
    actual, expected = (
        [loss for _, loss in read_json(run, "training/history.json")["losses"]]
        for run in (tmp_path, single_process_run)
    )
    assert actual == pytest.approx(expected, rel=1e-3)
    torch.testing.assert_close(
        *(load_file(run / "adapter" / ADAPTER_WEIGHTS) for run in (tmp_path, single_process_run)), atol=1e-3, rtol=0
    )
    assert (
        read_json(tmp_path, "metrics.json")["sets"]["tones"]["rows"]
        == read_json(single_process_run, "metrics.json")["sets"]["tones"]["rows"]
    )


def test_input_error_in_the_second_process_is_raised_in_both(config, tmp_path):
    (tmp_path / "call.wav").write_text("not audio")
    (tmp_path / "broken.jsonl").write_text('{"audio_filepath": "call.wav", "text": "red"}')
    settings = yaml.safe_load(config.read_text())
    settings["eval"]["sets"]["tones"]["dev"].append({"path": str(tmp_path / "broken.jsonl")})
    sets = json.dumps(settings["eval"]["sets"])
    stderr = launch_processes("ddp", "synth", config, f"eval.sets={sets}", "--out", tmp_path / "run").communicate(
        timeout=120
    )[1]
    assert any(line.startswith("causalturn:") and "call.wav" in line for line in stderr.splitlines()), stderr
    assert "Connection closed by peer" not in stderr


def test_run_resumes_to_the_same_weights_after_a_full_disk(cli, config, single_process_run, tmp_path, monkeypatch):
    write, checkpoint_paths = Path.write_bytes, []

    def write_until_full(path, content):
        checkpoint_paths.extend([path] * ("checkpoint" in path.name))
        write(path, content[: len(content) // 2] if len(checkpoint_paths) == 3 else content)
        if len(checkpoint_paths) == 3:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert "No space left" in cli.expect_error("train", config, *SETTINGS, "--out", tmp_path)
    assert "resuming after step 10" in cli("train", config, *SETTINGS, "--out", tmp_path).err
    torch.testing.assert_close(
        *(load_file(run / "adapter" / ADAPTER_WEIGHTS) for run in (tmp_path, single_process_run)), atol=0, rtol=0
    )
