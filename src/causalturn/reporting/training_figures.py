"""Training histories as SVG figures, with a panel for each composition."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from causalturn.evaluation.results import TrainingHistory
from causalturn.reporting.figures import COLORS, create_panels

#: Each panel's title, and its history for each seed.
HistoriesByTitle = Mapping[str, Sequence[TrainingHistory]]
_CLASS_COLORS = {"fire": COLORS[0], "hold": COLORS[1]}


def plot_accuracy_trajectories(histories_by_title: HistoriesByTitle) -> str:
    """Plot fire and hold accuracy against the training step."""

    def draw_panel(axes: Axes, histories: Sequence[TrainingHistory]) -> None:
        for index, history in enumerate(histories):
            for name, color in _CLASS_COLORS.items():
                steps, accuracies = _get_column(history, "step"), _get_column(history, f"{name}_accuracy")
                label = f"Should {name}" if index == 0 else None
                axes.plot(steps, accuracies, ".-", color=color, lw=1, ms=2, alpha=0.7, label=label)
        axes.set(xlabel="Step", ylabel="Accuracy", ylim=(-0.03, 1.03))
        axes.locator_params("x", integer=True)

    return _render_panels(histories_by_title, draw_panel)


def plot_accuracy_plane(histories_by_title: HistoriesByTitle) -> str:
    """Plot fire accuracy against hold accuracy, with a point for each snapshot."""

    def draw_panel(axes: Axes, histories: Sequence[TrainingHistory]) -> None:
        axes.plot((0, 1), (1, 0), color="#cccccc", lw=0.8)
        for history in histories:
            hold, fire = _get_column(history, "hold_accuracy"), _get_column(history, "fire_accuracy")
            (line,) = axes.plot(hold, fire, ".-", lw=0.6, ms=3, alpha=0.7)
            axes.plot(hold[-1], fire[-1], "o", color=line.get_color())
        if np.isnan(hold + fire).all():
            axes.text(0.5, 0.6, "The holdout has one class", ha="center")
        axes.set(xlabel="Hold accuracy", ylabel="Fire accuracy", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))

    return _render_panels(histories_by_title, draw_panel)


def plot_end_probabilities(histories_by_title: HistoriesByTitle) -> str:
    """Plot the first seed's `p_end` as a heat map of holdout examples against training steps."""

    def draw_panel(axes: Axes, histories: Sequence[TrainingHistory]) -> None:
        history = histories[0]
        should_fire, probabilities = np.array(history.fires), _get_column(history, "p_end").T
        order = np.lexsort((-probabilities.mean(axis=1), ~should_fire))
        extent = (0, _get_column(history, "step")[-1], len(should_fire), 0)
        image = axes.imshow(
            probabilities[order], "coolwarm", vmin=0, vmax=1, aspect="auto", interpolation="none", extent=extent
        )
        axes.axhline(should_fire.sum(), color="black", lw=1)
        axes.set(xlabel="Step", ylabel="Example")
        axes.grid(False)
        if axes is axes.figure.axes[len(histories_by_title) - 1]:
            axes.figure.colorbar(image, label="p_end")

    return _render_panels(histories_by_title, draw_panel)


def _render_panels(
    histories_by_title: HistoriesByTitle, draw_panel: Callable[[Axes, Sequence[TrainingHistory]], None]
) -> str:
    with create_panels(list(histories_by_title), columns=4, size=(2.8, 2.4)) as panels:
        for axes, histories in zip(panels.axes, histories_by_title.values(), strict=True):
            draw_panel(axes, histories)
    return panels.svg


def _get_column(history: TrainingHistory, key: str) -> np.ndarray:
    return np.array([snapshot[key] for snapshot in history.snapshots], float)
