"""lhotse cuts, or supervisions with their recordings: one row per supervision."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from causalturn.corpora.inputs import SourcePath
from causalturn.corpora.manifest import Interval, Manifest, Row
from causalturn.utils.errors import InputError

_LHOTSE_KEYS = {"recording_id", "supervisions", "sources", "tracks"}
_TOLERANCE_SECONDS = 0.011


def read_lhotse(source: SourcePath) -> Manifest | None:
    """Read a cut manifest, or a supervision or recording manifest together with its counterpart."""
    if source.suffix != ".gz" and (not source.json_keys & _LHOTSE_KEYS or "audio_filepath" in source.json_keys):
        return None
    from lhotse import CutSet, SupervisionSet

    path, content = source.path, _load_manifest(source.path)
    manifest = Manifest(path, annotation_files=[path], word_clock="recording")
    if isinstance(content, CutSet):
        for cut in content:
            with manifest.skip_on_error(f"cut {cut.id}"):
                _add_cut(manifest, cut)
        return manifest
    is_supervisions = isinstance(content, SupervisionSet)
    kind, other_kind = ("supervisions", "recordings") if is_supervisions else ("recordings", "supervisions")
    other_path = path.with_name(path.name.replace(kind, other_kind))
    if other_path == path or not other_path.is_file():
        raise InputError(
            f"{path} holds lhotse {kind}: put the {other_kind} beside it, named alike, or give a cut manifest"
        )
    manifest.annotation_files.append(other_path)
    other_content = _load_manifest(other_path)
    supervisions, recordings = (content, other_content) if is_supervisions else (other_content, content)
    _add_supervisions(manifest, supervisions, {recording.id: recording for recording in recordings})
    return manifest


def _load_manifest(path: Path) -> Any:
    from lhotse import load_manifest

    try:
        return load_manifest(path)
    except (ValueError, OSError, AssertionError, EOFError, RecursionError) as error:
        raise InputError(f"{path} is not a lhotse manifest: {str(error).splitlines()[0]}") from error


def _add_cut(manifest: Manifest, cut: Any) -> None:
    if not hasattr(cut, "recording") or not cut.has_recording:
        raise InputError(f"a {type(cut).__name__} is not a time range of one recording")
    if not cut.supervisions:
        manifest.excluded["no supervision"].append(f"cut {cut.id}")
    for supervision in cut.supervisions:
        with manifest.skip_on_error(location := f"cut {cut.id}, {supervision.id}"):
            manifest.rows[location] = _convert_supervision(supervision, cut.recording, cut.start, cut.end)


def _add_supervisions(manifest: Manifest, supervisions: Iterable[Any], recordings: dict[str, Any]) -> None:
    used_recordings = set()
    for supervision in supervisions:
        used_recordings.add(supervision.recording_id)
        with manifest.skip_on_error(location := f"supervision {supervision.id}"):
            if not (recording := recordings.get(supervision.recording_id)):
                raise InputError(f"there is no recording {supervision.recording_id}")
            manifest.rows[location] = _convert_supervision(supervision, recording, 0, recording.duration)
    for name in sorted(recordings.keys() - used_recordings):
        manifest.excluded["no supervision"].append(f"recording {name}")


def _convert_supervision(supervision: Any, recording: Any, cut_start: float, cut_end: float) -> Row:
    audio_path, channel = _locate_channel(recording, supervision.channel)
    start = cut_start + supervision.start
    end = start + supervision.duration
    items = (supervision.alignment or {}).get("word") or ()
    text, words = supervision.text or "", attach_punctuation((item.symbol, item.start, item.end) for item in items)
    # lhotse's `truncate` keeps the words outside the cut.
    if words and (start < cut_start - _TOLERANCE_SECONDS or end > cut_end + _TOLERANCE_SECONDS):
        start, end, text = max(start, cut_start), min(end, cut_end), ""
        words = [
            word for word in words if start - _TOLERANCE_SECONDS <= word.start and word.end <= end + _TOLERANCE_SECONDS
        ]
    row = Row(
        audio_filepath=audio_path,
        id=supervision.id,
        speaker=supervision.speaker or "",
        text=text,
        offset=max(0, start),
        duration=end - start,
        channel=channel,
        words=words,
    )
    custom_fields = (supervision.custom or {}).items()
    return row.copy_with(**{key: value for key, value in custom_fields if key not in Row.model_fields})


def _locate_channel(recording: Any, channel: int | list[int]) -> tuple[str, int | None]:
    """Return the file that holds a recording's `channel`, and the channel's index in that file."""
    names = {step["name"] if isinstance(step, dict) else type(step).__name__ for step in recording.transforms or ()}
    if transforms := names - {"Resample"}:
        raise InputError(f"its recording is changed on the fly ({', '.join(sorted(transforms))}): save the audio first")
    channels = channel if isinstance(channel, list) else [channel]
    source = next((source for source in recording.sources if channels[0] in source.channels), None)
    if source is None or source.type != "file":
        raise InputError(f"channel {channels[0]} of {recording.id} is not in an audio file")
    return source.source, source.channels.index(channels[0]) if len(channels) == 1 else None


def attach_punctuation(items: Iterable[tuple[str, float, float]]) -> list[Interval]:
    """Convert aligned (symbol, start, end) `items` to words: drop silences, and append punctuation to its word."""
    words: list[Interval] = []
    for symbol, start, end in items:
        if any(map(str.isalnum, symbol)):
            words.append(Interval(start=start, end=end, text=symbol))
        elif words:
            words[-1].text += symbol.strip()
    return words
