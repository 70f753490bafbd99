"""Hooks into the training loop."""

from causalturn.training.history import HoldoutScore


class TrainingCallback:
    """Override any method. Only the main process calls them, and an exception in one stops training."""

    def on_step_end(self, step: int) -> None:
        """Called after each optimizer step. `step` counts from 1, and continues when training resumes."""

    def on_loss(self, step: int, loss: float, learning_rate: float) -> None:
        """Called every 10 steps and at each checkpoint, with the mean `loss` since the previous call."""

    def on_holdout_end(self, score: HoldoutScore) -> None:
        """Called after each holdout evaluation."""
