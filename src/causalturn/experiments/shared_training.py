"""Lets the runs of a comparison that differ only after the `train` stage share one training."""

from collections.abc import Sequence
from pathlib import Path

from causalturn.experiments.config import RunConfig
from causalturn.experiments.run import Run
from causalturn.experiments.run_directory import RUN_RECORD, RunDirectory, RunRecord
from causalturn.experiments.stage_keys import build_train_key
from causalturn.training.checkpoint import CHECKPOINT_FILE
from causalturn.utils import distributed
from causalturn.utils.files import write_bytes
from causalturn.utils.output_directory import OutputDirectory

_CHECKPOINT_PATH = Path("training", CHECKPOINT_FILE)


def find_training_source(run: Run, runs: Sequence[Run]) -> Run | None:
    """Return the first of `runs` that trains the same LoRA as `run`, or None if that is `run` itself."""
    settings = _get_training_settings(run.config)
    source = next(other for other in runs if _get_training_settings(other.config) == settings)
    return source if source is not run and run.config.pool.sources else None


def copy_training(source: Run, run: Run, overwrite: bool) -> None:
    """Give `run` the last checkpoint of the trained `source`, so that its `train` stage resumes with no step left.

    Nothing is copied if `run` has trained with the same key, or if its key differs from that of `source`.
    """
    run.synth()
    config, source_checkpoint = run.config, source.out / _CHECKPOINT_PATH
    with OutputDirectory(run.out, overwrite, config.list_input_paths(run.out)) as output:
        directory = RunDirectory(output, config)
        fingerprint = directory.record.pool.fingerprint if directory.record.pool else ""
        key = build_train_key(config, fingerprint, config.resolve_initial_policy())
        if RunRecord.read(source.out / RUN_RECORD).stages["train"].key != key.values or not source_checkpoint.exists():
            return
        if not (change := directory.find_change("train", key, lambda _: False)):
            return
        directory.check_replaceable(change, "train", "forecast", "eval")
        directory.discard("train", "forecast", "eval")
        directory.record_stage("train", key, done=False)
        with output.claim("train", directory.list_patterns("train")):
            distributed.run_on_main_process(
                lambda: write_bytes(run.out / _CHECKPOINT_PATH, source_checkpoint.read_bytes())
            )


def _get_training_settings(config: RunConfig) -> object:
    return config.seed, config.model, config.pool, config.train
