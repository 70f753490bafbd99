"""Training output: a progress bar, log lines, callbacks and, on request, Accelerate's experiment trackers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from accelerate.tracking import GeneralTracker, TensorBoardTracker, WandBTracker
from rich.progress import MofNCompleteColumn, Progress, TaskID

from causalturn.training.callbacks import TrainingCallback
from causalturn.training.config import TrainingJob
from causalturn.training.history import HoldoutScore
from causalturn.utils import distributed
from causalturn.utils.errors import import_extra
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.logging import ProgressLog, console, log_message


@dataclass(frozen=True)
class TrainingMonitor:
    progress_bar: Progress
    task_id: TaskID
    trackers: Sequence[GeneralTracker]
    progress_log: ProgressLog
    callbacks: Sequence[TrainingCallback]

    def advance_step(self) -> None:
        self.progress_bar.advance(self.task_id)
        (task,) = self.progress_bar.tasks
        self.progress_log.update(task.description, step := int(task.completed))
        for callback in self.callbacks:
            callback.on_step_end(step)

    def log_loss(self, step: int, loss: float, learning_rate: float) -> None:
        self.progress_bar.update(self.task_id, description=f"Training, loss {loss:.3f}")
        for tracker in self.trackers:
            tracker.log({"loss": loss, "learning_rate": learning_rate}, step=step)
        for callback in self.callbacks:
            callback.on_loss(step, loss, learning_rate)

    def log_holdout(self, score: HoldoutScore, warning: str | None) -> None:
        accuracies = ", ".join(f"{schema} {value:.2f}" for schema, value in score.accuracy.items())
        log_message(f"step {score.step}: composite {score.composite:.3f}, WER {score.wer:.1%} ({accuracies})")
        if warning:
            log_message(f"warning: {warning}")
        if score.probes:
            probes = ", ".join(f"{key} {value:.3f}" for key, value in score.probes.items())
            log_message(f"step {score.step}: probes {probes}")
        values = {
            **score.accuracy,
            **{f"probes/{key}": value for key, value in score.probes.items()},
            "composite": score.composite,
            "wer": score.wer,
        }
        for tracker in self.trackers:
            tracker.log({f"holdout/{name}": value for name, value in values.items()}, step=score.step)
        for callback in self.callbacks:
            callback.on_holdout_end(score)


@contextmanager
def open_monitor(job: TrainingJob, start_step: int, directory: Path) -> Iterator[TrainingMonitor]:
    """Show progress from `start_step`. A tracker stores its files in `directory`, and resumes its earlier run."""
    trackers = [] if distributed.get_rank() else _create_trackers(job, start_step, directory)
    # Not `Accelerator.end_training`, which also destroys the process group that later stages use.
    with ExitStack() as stack:
        for tracker in trackers:
            tracker.start()
            stack.callback(tracker.finish)
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress_bar:
            task_id = progress_bar.add_task("Training", total=job.train.steps, completed=start_step)
            progress_log = ProgressLog(job.train.steps, start_step)
            yield TrainingMonitor(progress_bar, task_id, trackers, progress_log, job.callbacks)


def _create_trackers(job: TrainingJob, start_step: int, directory: Path) -> list[GeneralTracker]:
    trackers = []
    if job.train.tensorboard:
        import_extra("tensorboard", "tensorboard")
        # `purge_step` hides what an interrupted or replaced run logged after the checkpoint.
        trackers.append(TensorBoardTracker("tensorboard", directory, purge_step=start_step + 1))
    if project := job.train.wandb_project:
        import_extra("wandb", "wandb")
        run_id = compute_fingerprint(job.tracked_settings, directory.resolve())
        trackers.append(WandBTracker(project, config=job.tracked_settings, dir=directory, id=run_id, resume="allow"))
    return trackers
