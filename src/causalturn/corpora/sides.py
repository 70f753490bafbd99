"""Identifies the sides of calls: from file names, from speaker labels and from channel energy."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from causalturn.core.text import normalize_word
from causalturn.corpora.audio_checks import match_channels
from causalturn.corpora.manifest import Interval, Manifest, Row
from causalturn.corpora.word_times import find_two_sided_calls, get_call_id
from causalturn.utils.errors import InputError

_AGENT_ROLES = frozenset({"agent", "assistant", "bot", "operator", "doctor"})
_CALLER_ROLES = frozenset({"caller", "customer", "client", "user", "patient"})
_ROLES = _AGENT_ROLES | _CALLER_ROLES
# These are common words too, so they name a side only in the positions that `_find_side_tokens` accepts.
_DIRECTION_PAIRS = ({"in", "out"}, {"inbound", "outbound"}, {"left", "right"}, {"rx", "tx"})
_DIRECTIONS = frozenset().union(*_DIRECTION_PAIRS)
# In contrast, `inbound/` and `outbound/` hold different calls.
_DIRECTORY_NAMES = _ROLES | {"left", "right", "rx", "tx"}
_TOKEN = re.compile(r"[^\W_]+")
# The labels of diarizers and transcribers, such as A, SPEAKER_01 and "Speaker 2", which restart in every file.
_LOCAL_LABEL = re.compile(r"(speaker|spk|s|channel|ch)?[\s_-]*(0?\d|[a-d])", re.IGNORECASE)


class FileSide(NamedTuple):
    """What a file's path says: its `call` ("" if it has no partner file), and its `side` ("" if none)."""

    call: str
    side: str


def pair_files(names: Iterable[str]) -> dict[str, FileSide]:
    """Pair the paths in `names` that differ only in opposite side tokens, as `7/caller.wav` and `7/agent.wav` do."""
    candidates = {name: list(_find_side_tokens(name)) for name in names}
    sides_by_call = defaultdict(set)
    for file_sides in candidates.values():
        for call, side in file_sides:
            sides_by_call[call].add(side)
    calls = {
        call
        for call, sides in sides_by_call.items()
        if sides in _DIRECTION_PAIRS or (sides & _AGENT_ROLES and sides & _CALLER_ROLES)
    }
    return {
        name: next((file_side for file_side in file_sides if file_side.call in calls), None)
        or FileSide("", next((side for _, side in file_sides if side in _ROLES), ""))
        for name, file_sides in candidates.items()
    }


def _find_side_tokens(name: str) -> Iterator[FileSide]:
    """Yield each token of the path `name` that may be a side, likeliest first, with the path that masks it."""
    path = PurePosixPath(name.replace("\\", "/"))
    text = str(path).removesuffix(path.suffix)
    stem_start = len(text) - len(path.stem)
    tokens = list(_TOKEN.finditer(text))
    directory_tokens, role_tokens, direction_tokens = [], [], []
    for index, token in reversed(list(enumerate(tokens))):
        word = token[0].lower()
        is_whole_component = f"/{text}/"[token.start()] == f"/{text}/"[token.end() + 1] == "/"
        if token.start() < stem_start and is_whole_component and word in _DIRECTORY_NAMES:
            directory_tokens.append(token)
        elif word in _ROLES:
            role_tokens.append(token)
        elif word in _DIRECTIONS and token.end() == len(text):
            # The whole file name, or a suffix of a call id, which has a digit: `7/in.wav` and `1042-in.wav`.
            follows_id = index > 0 and any(map(str.isdigit, tokens[index - 1][0]))
            if is_whole_component or follows_id:
                direction_tokens.append(token)
    for token in (*directory_tokens, *role_tokens, *direction_tokens):
        yield FileSide(f"{text[: token.start()]}*{text[token.end() :]}", token[0].lower())


def resolve_sides(manifest: Manifest) -> None:
    """Turn the utterance rows of calls into one row for each side. Opens only files that list several utterances."""
    locations_by_file = defaultdict(list)
    for location, row in manifest.rows.items():
        locations_by_file[row.audio_filepath].append(location)
    for locations in locations_by_file.values():
        _convert_local_labels(manifest, locations)
    _pair_segmented_files(manifest)
    for locations in locations_by_file.values():
        # A file that cannot be read is reported later, for each of its rows.
        with suppress(InputError):
            manifest.rows |= _assign_channels(manifest, {location: manifest.rows[location] for location in locations})
    _join_utterances(manifest)


def _convert_local_labels(manifest: Manifest, locations: list[str]) -> None:
    """Treat roles and diarization labels in `speaker` as sides, since they identify nobody across files."""
    labels = {manifest.rows[location].speaker for location in locations}
    are_local = len(labels) > 1 and all(map(_LOCAL_LABEL.fullmatch, labels))
    for location in locations:
        row = manifest.rows[location]
        if (label := normalize_word(row.speaker)) in _ROLES or are_local:
            side = row.side or (label if label in _ROLES else row.speaker)
            manifest.rows[location] = row.copy_with(
                side=side, speaker=f"{row.audio_filepath} {label}", speaker_known=False
            )


def _pair_segmented_files(manifest: Manifest) -> None:
    """A file that is listed whole is an isolated utterance, and is not paired by its name."""
    names = {row.audio_filepath for row in manifest.rows.values() if (row.offset or row.segments) and not row.call}
    file_sides = pair_files(names)
    for location, row in manifest.rows.items():
        if (file_side := file_sides.get(row.audio_filepath)) and file_side.call and not row.call:
            manifest.rows[location] = row.copy_with(call=file_side.call, side=row.side or file_side.side)


def _assign_channels(manifest: Manifest, rows: dict[str, Row]) -> dict[str, Row]:
    """Give a channel to the `rows` of one file: by speaker, or separately to each row that names none."""
    intervals = {location: _get_speech_intervals(row) for location, row in rows.items()}
    has_channels = any(row.channel is not None for row in rows.values())
    if len(rows) == 1 or has_channels or not all(intervals.values()):
        return rows
    labels = {location: row.speaker or row.side or location for location, row in rows.items()}
    intervals_by_label: dict[str, list[Interval]] = defaultdict(list)
    for location, label in labels.items():
        intervals_by_label[label] += intervals[location]
    path = manifest.resolve_audio_path(next(iter(rows.values())))
    channels = dict(zip(intervals_by_label, match_channels(path, list(intervals_by_label.values())), strict=True))
    return {location: row.copy_with(channel=channels[labels[location]]) for location, row in rows.items()}


def _get_speech_intervals(row: Row) -> list[Interval]:
    if not row.offset and (intervals := row.words or row.segments):
        return intervals
    return [_convert_to_interval(row)] if row.duration else []


def _convert_to_interval(row: Row) -> Interval:
    return Interval.model_construct(start=row.offset, end=row.offset + (row.duration or 0), text=row.text)


def _join_utterances(manifest: Manifest) -> None:
    """Join the untimed utterances of a channel's only speaker, so that the silences between them can be pauses."""
    two_sided_calls = find_two_sided_calls(manifest.rows.values())
    locations_by_channel = defaultdict(list)
    for location, row in manifest.rows.items():
        locations_by_channel[row.audio_filepath, row.channel].append(location)
    for locations in locations_by_channel.values():
        rows = [manifest.rows[location] for location in locations]
        are_untimed = all(row.duration and not (row.words or row.segments or row.turns) for row in rows)
        is_one_speaker = len({(row.speaker, row.side, row.context) for row in rows}) == 1
        is_conversation = get_call_id(rows[0]) in two_sided_calls or (len(rows) > 1 and rows[0].speaker)
        if are_untimed and is_one_speaker and is_conversation and any(row.text for row in rows):
            segments = sorted(map(_convert_to_interval, rows), key=lambda segment: segment.start)
            for location in locations[1:]:
                del manifest.rows[location]
            manifest.rows[locations[0]] = rows[0].copy_with(id="", text="", offset=0, duration=None, segments=segments)
