"""Runs `causalturn eval` on tones with an error-free engine, so that no test needs a trained model."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import yaml

from causalturn.testing.engines import FunctionEngine
from tests.support.tones import TONE_POLICY, decode_tones

VERSION1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "version1" / "tree"


class ToneBenchmark:
    """An adapter, a config for `corpus` and a run directory, all under `directory`."""

    def __init__(self, cli, corpus, directory):
        self._cli = cli
        self._cache_directory = directory / "cache"
        self.adapter = shutil.copytree(VERSION1_DIRECTORY / "exports" / "whisper", directory / "adapter")
        self.output_directory = directory / "my-run"
        self.config_path = directory / "config.yaml"
        sets = {"tones": {split: [{"path": f"{split}.jsonl", "one_turn": True}] for split in ("dev", "test")}}
        sweep = {"thresholds": [0.05, 0.5], "doubt_waits": [0], "confirm_horizons": [0, 1], "timeouts": [1.7]}
        evaluation = {"sets": sets, "min_dev_pauses": 0, "detectors": ["gate"], "clips": 0, **sweep}
        self.config_path.write_text(
            yaml.safe_dump({"corpus": str(corpus), "policy": {"gate": TONE_POLICY.gate}, "eval": evaluation})
        )

    def run_unchecked(self, *arguments):
        """Run the command with additional `arguments`, and return its result."""
        engine = mock.patch("causalturn.inference.loading.load_engine", return_value=FunctionEngine(decode_tones))
        with engine, mock.patch.dict(os.environ, CAUSALTURN_CACHE=str(self._cache_directory)):
            return self._cli.run_unchecked(
                "eval", self.config_path, *arguments, "--adapter", self.adapter, "--out", self.output_directory
            )

    def evaluate(self, *arguments):
        """Run the command successfully, keep its output as `stdout`, and return the content of metrics.json."""
        result = self.run_unchecked(*arguments)
        assert result.status == 0, result.err
        self.stdout = result.out
        return json.loads(self.read_output("metrics.json"))

    def read_output(self, name):
        return (self.output_directory / name).read_text()

    def read_stored_policy(self):
        return json.loads((self.adapter / "causalturn.json").read_text())["policy"]
