"""The report of a run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from causalturn.auditing.findings import Audit
from causalturn.core.events import Event
from causalturn.core.timeline import Word
from causalturn.core.turns import find_silences
from causalturn.evaluation.benchmark import BenchmarkResult
from causalturn.evaluation.worst_errors import ErrorExcerpt
from causalturn.reporting.audit import build_audit_section
from causalturn.reporting.figures import plot_trade_off
from causalturn.reporting.html import encode_audio_uri, encode_image_uri, normalize_peak, write_page
from causalturn.reporting.markdown import format_results_markdown
from causalturn.reporting.run_tables import build_detail_tables, build_main_tables, build_run_level_tables
from causalturn.reporting.system_names import get_display_names, rename_systems
from causalturn.reporting.training_figures import plot_accuracy_trajectories, plot_end_probabilities
from causalturn.reporting.verdict import build_verdict
from causalturn.utils.files import write_bytes

# The waveform's geometry in the SVG coordinates of templates/error_figure.html.
_WAVEFORM_WIDTH, _WAVEFORM_CENTER, _WAVEFORM_AMPLITUDE = 1000, 52, 34
_WAVEFORM_BAR_COUNT = 500
_MIN_BAR_AMPLITUDE = 0.4
# An upper estimate of the mean width of a label's character, and the gap between labels.
_CHARACTER_WIDTH, _LABEL_GAP = 7, 4


class _Label(NamedTuple):
    x: float
    #: The index of its line of text, counted away from the waveform.
    row: int
    text: str


@dataclass(frozen=True)
class _ErrorFigure:
    """An excerpt laid out for its template. Each tuple starts with one or two x coordinates."""

    excerpt: ErrorExcerpt
    waveform_path: str
    audio_uri: str
    words: list[tuple[float, float, str]]
    word_labels: list[_Label]
    #: The flag is true for a turn end, and false for a pause.
    silences: list[tuple[float, float, bool]]
    adapter_ends: list[tuple[float, Event]]
    #: One for each of `adapter_ends`.
    end_labels: list[_Label]
    #: The x coordinate and the time of each whole second.
    ticks: list[tuple[float, int]]
    other_ends: dict[str, list[tuple[float, Event]]]
    #: The other side's turns in the excerpt, and the text of its last turn before the excerpt.
    other_turns: list[tuple[float, float, str]]
    previous_other_text: str


def write_run_report(directory: Path, result: BenchmarkResult, pool_directory: Path) -> None:
    """Write report.html and results.md to `directory`.

    `pool_directory` supplies the audio of the audit's examples. Its parent is the run, which names the adapter.
    """
    names = get_display_names(result.metrics, pool_directory.parent)
    metrics = rename_systems(result.metrics, names)
    trade_off_svg = plot_trade_off(metrics)
    training_svgs = []
    if metrics.history and len(metrics.history.snapshots) > 1:
        histories = {"": [metrics.history]}
        training_svgs = [plot_accuracy_trajectories(histories), plot_end_probabilities(histories)]
    write_page(
        directory / "report.html",
        "page.html",
        metrics=metrics,
        verdict=build_verdict(metrics),
        trade_off_image=trade_off_svg and encode_image_uri(trade_off_svg),
        set_tables=[(build_main_tables(metrics, name), build_detail_tables(metrics, name)) for name in metrics.sets],
        run_level_tables=build_run_level_tables(metrics),
        audit=metrics.audit and build_audit_section(Audit.model_validate(metrics.audit), pool_directory),
        training_images=list(map(encode_image_uri, training_svgs)),
        error_figures=[_build_error_figure(excerpt, names) for excerpt in result.worst_errors],
    )
    write_bytes(directory / "results.md", format_results_markdown(metrics).encode())


def _build_error_figure(excerpt: ErrorExcerpt, names: Mapping[str, str]) -> _ErrorFigure:
    def get_x(time: float) -> float:
        fraction = (time - excerpt.start) / (excerpt.end - excerpt.start)
        return round(_WAVEFORM_WIDTH * min(max(fraction, 0), 1), 1)

    def is_visible(start: float, end: float) -> bool:
        return end > excerpt.start and start < excerpt.end

    def position_words(words: Iterable[Word]) -> list[tuple[float, float, str]]:
        return [(get_x(word.start), get_x(word.end), word.text) for word in words if is_visible(word.start, word.end)]

    def position_ends(ends: Iterable[Event]) -> list[tuple[float, Event]]:
        return [(get_x(end.time), end) for end in ends if is_visible(end.time, end.time)]

    recording = excerpt.recording
    amplitudes = [
        max(_MIN_BAR_AMPLITUDE, _WAVEFORM_AMPLITUDE * float(np.abs(samples).max(initial=0)))
        for samples in np.array_split(normalize_peak(excerpt.audio), _WAVEFORM_BAR_COUNT)
    ]
    bar_width = _WAVEFORM_WIDTH / _WAVEFORM_BAR_COUNT
    words, adapter_ends = position_words(recording.words), position_ends(excerpt.adapter_ends)
    # In reverse, so that an end's line is lower than the label of an earlier end, and does not cross it.
    end_labels = position_labels([(x + _LABEL_GAP, _describe_end(end)) for x, end in reversed(adapter_ends)])[::-1]
    return _ErrorFigure(
        excerpt,
        waveform_path="".join(
            f"M{bar_width * (index + 0.5):g} {_WAVEFORM_CENTER - amplitude:.1f}v{2 * amplitude:.1f}"
            for index, amplitude in enumerate(amplitudes)
        ),
        audio_uri=encode_audio_uri(excerpt.audio),
        words=words,
        word_labels=position_labels([(left, text) for left, _, text in words]),
        silences=[
            (get_x(silence.start), get_x(silence.end), silence.ends_turn)
            for silence in find_silences(recording)
            if is_visible(silence.start, silence.end) and (silence.ends_turn or silence.is_pause)
        ],
        adapter_ends=adapter_ends,
        end_labels=end_labels,
        ticks=[(get_x(second), second) for second in range(math.ceil(excerpt.start), math.ceil(excerpt.end))],
        other_ends={names[system]: position_ends(ends) for system, ends in excerpt.other_ends.items()},
        other_turns=position_words(recording.other_turns),
        previous_other_text=recording.get_previous_turn(excerpt.start),
    )


def _describe_end(end: Event) -> str:
    return f"{end.trigger}" + ("" if end.p_end is None else f", p_end {end.p_end:.2f}")


def position_labels(texts: Sequence[tuple[float, str]]) -> list[_Label]:
    """Position each text at its x coordinate, within the figure, on the first row where it overlaps no earlier text."""
    labels: list[_Label] = []
    extents: list[tuple[int, float, float]] = []
    for x, text in texts:
        width = _CHARACTER_WIDTH * len(text) + _LABEL_GAP
        left = min(x, _WAVEFORM_WIDTH - width)
        occupied_rows = {row for row, start, stop in extents if start < left + width and left < stop}
        labels.append(_Label(round(left, 1), next(row for row in count() if row not in occupied_rows), text))
        extents.append((labels[-1].row, left, left + width))
    return labels
