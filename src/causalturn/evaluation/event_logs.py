"""Writes the benchmark's events and references in the format that `causalturn score` reads."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from causalturn.core.events import Event, read_event_logs
from causalturn.core.timeline import Timeline
from causalturn.core.turns import find_silences
from causalturn.utils import distributed
from causalturn.utils.files import write_bytes


def write_references(directory: Path, set_name: str, recordings: Sequence[Timeline]) -> None:
    """Write the words and turns of `recordings` to `directory`/SET/references.jsonl."""
    rows = (
        {
            "audio_filepath": recording.id,
            "duration": round(max(recording.duration, *(word.end for word in recording.words)), 4),
            "words": [{"word": word.text, "start": word.start, "end": word.end} for word in recording.words],
            "turns": [{"start": 0, "end": silence.start} for silence in find_silences(recording) if silence.ends_turn],
            **({"ends_mid_turn": True} if recording.ends_mid_turn else {}),
        }
        for recording in recordings
    )
    _write_lines(directory / _slugify_name(set_name) / "references.jsonl", map(json.dumps, rows))


def write_events(
    directory: Path,
    set_name: str,
    condition: str,
    system: str,
    recordings: Sequence[Timeline],
    events_by_recording: Sequence[list[Event]],
) -> None:
    """Write one system's events to `directory`/SET/CONDITION/SYSTEM.jsonl."""
    lines = (
        event.to_json(recording.id)
        for recording, events in zip(recordings, events_by_recording, strict=True)
        for event in events
    )
    _write_lines(_get_log_path(directory, set_name, condition, system), lines)


def read_events(
    directory: Path, set_name: str, condition: str, system: str, recordings: Sequence[Timeline]
) -> list[list[Event]]:
    """Return the `events_by_recording` that `write_events` was given with the same arguments."""
    log = read_event_logs(_get_log_path(directory, set_name, condition, system)).get("", {})
    return [log.get((recording.id, None), []) for recording in recordings]


def _get_log_path(directory: Path, set_name: str, condition: str, system: str) -> Path:
    return directory / _slugify_name(set_name) / condition / f"{_slugify_name(system)}.jsonl"


def _slugify_name(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    distributed.run_on_main_process(lambda: write_bytes(path, "".join(f"{line}\n" for line in lines).encode()))
