"""Hooks into a run."""

from causalturn.experiments.run_directory import Stage
from causalturn.training.callbacks import TrainingCallback


class RunCallback(TrainingCallback):
    """Override any method, and pass an instance to `Run`. Only the main process calls them."""

    def on_stage_start(self, stage: Stage) -> None:
        """Called before `stage`, even if it is then skipped as done."""

    def on_stage_end(self, stage: Stage) -> None:
        """Called once the files of `stage` are written or it is skipped, but not if it fails."""
