"""A row's words and turns, on the clock of the row's own audio. No audio is opened here."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from causalturn.core.timeline import Timeline, Word
from causalturn.core.turns import find_silences, find_speaker_changes, get_reply_times, split_into_turns
from causalturn.corpora.config import WordClock
from causalturn.corpora.manifest import Manifest, Row
from causalturn.utils.errors import InputError

#: The number of seconds by which a stated time may lie outside its audio.
MAX_OVERHANG_SECONDS = 0.1
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f]")
# Transcribers' annotations, such as [noise], <unk> and {laugh}.
_TAG = re.compile(r"\[[^][]*]|<[^<>]*>|\{[^{}]*}")
# Untranscribed speech counts as words of about this duration.
_TYPICAL_WORD_SECONDS = 0.3
# Untranscribed speech up to the first duration is a backchannel if it lies in a silence shorter than the second.
_MAX_BACKCHANNEL_SECONDS, _MIN_ANSWERED_SILENCE_SECONDS = 0.5, 1.5

# An audio file and a channel.
type _SideKey = tuple[str, int | None]


def split_spoken_tokens(text: str) -> list[str]:
    """Split `text` into words, without tags such as `[noise]`, control characters and bare punctuation."""
    tokens = _TAG.sub(" ", _CONTROL_SEQUENCE.sub(" ", text)).split()
    return [token for token in tokens if any(map(str.isalnum, token))]


def distribute_tokens(tokens: Sequence[str], start: float, end: float) -> list[Word]:
    """Give each of `tokens` an equal part of the time from `start` to `end`."""
    step = (end - start) / max(len(tokens), 1)
    return [Word(token, 0, step).shift_by(start + index * step) for index, token in enumerate(tokens)]


def format_channel_suffix(channel: int | None) -> str:
    """Return the suffix that identifies `channel` after a file name."""
    return "" if channel is None else f"#{channel}"


def infer_word_clock(manifest: Manifest, stated_clock: WordClock | None) -> WordClock:
    """Return whether word times count from each row's segment or from its recording, unless `stated_clock` says."""
    rows = [row for row in manifest.rows.values() if row.words and row.offset > 0]
    if stated_clock or not rows:
        return stated_clock or "segment"
    segment_count = sum(_has_words_in_range(row, "segment") for row in rows)
    recording_count = sum(_has_words_in_range(row, "recording") for row in rows)
    if segment_count != recording_count:
        return "segment" if segment_count > recording_count else "recording"
    if manifest.word_clock or not segment_count:
        return manifest.word_clock or "segment"
    raise InputError(
        f"the word times in {manifest.path} could count from the segment or from the recording: "
        "set word_clock (--word-clock) to one of the two"
    )


def _has_words_in_range(row: Row, clock: WordClock) -> bool:
    origin = row.offset if clock == "recording" else 0
    start, end = min(word.start for word in row.words) - origin, max(word.end for word in row.words) - origin
    return start >= -MAX_OVERHANG_SECONDS and (row.duration is None or end <= row.duration + MAX_OVERHANG_SECONDS)


def build_timeline_from_row(row: Row, clock: WordClock, one_turn: bool) -> Timeline:
    """Return the timeline that `row` states, without spans.

    Args:
        row: The manifest row.
        clock: The origin of the times in `row.words` and `row.turns`.
        one_turn: Whether the row is a single turn, unless it lists `turns`.
    """
    origin = row.offset if clock == "recording" else 0
    if row.words and not _has_words_in_range(row, clock):
        raise InputError(
            f"its words run from {row.words[0].start:g} to {row.words[-1].end:g} s, outside its audio when counted "
            f"in seconds from the start of the {clock}"
        )
    words = [
        Word(word.text, max(origin, word.start), max(origin, word.end)).shift_by(-origin)
        for word in sorted(row.words, key=lambda word: (word.start, word.end))
        if split_spoken_tokens(word.text) or not _TAG.search(word.text)
    ]
    # Aligners drop the casing and punctuation that the row's text has.
    cased_words = [replace(word, text=token) for word, token in zip(words, split_spoken_tokens(row.text), strict=False)]
    is_same_text = [word.normalized_text for word in cased_words] == [word.normalized_text for word in words]
    if is_same_text and row.text != row.text.lower():
        words = cased_words
    channel_suffix = format_channel_suffix(row.channel)
    return Timeline(
        id=row.id or row.audio_filepath + (f"@{row.offset:g}" if row.offset else "") + channel_suffix,
        speaker=row.speaker or row.audio_filepath + channel_suffix,
        speaker_known=bool(row.speaker) and row.speaker_known,
        duration=row.duration or max((word.end for word in words), default=0),
        words=tuple(words),
        turn_ends=tuple(turn.end - origin for turn in row.turns) if row.turns or one_turn else None,
        side=row.side or ("" if row.channel is None else str(row.channel)),
        **row.model_dump(include={"synthetic", "context", "hotwords", "task", "ends_mid_turn"}),
    )


def get_call_id(row: Row) -> str:
    """Return the key that the sides of a call share: `row.call`, or the audio file."""
    return row.call or row.audio_filepath


def _get_side_key(row: Row) -> _SideKey:
    return row.audio_filepath, row.channel


def find_two_sided_calls(rows: Iterable[Row]) -> set[str]:
    """Return the ids of the calls whose `rows` cover more than one file or channel."""
    side_keys = defaultdict(set)
    for row in rows:
        side_keys[get_call_id(row)].add(_get_side_key(row))
    return {call for call, keys in side_keys.items() if len(keys) > 1}


def mark_speaker_changes(sides: Sequence[tuple[Row, Timeline]]) -> list[Timeline]:
    """Set `call`, `clock_offset`, `turn_ends` and `other_turns` on the timelines that are sides of a call.

    Args:
        sides: Rows with their timelines. Rows are of one call if they share `call`, or a file but not a channel.

    Returns:
        The timelines, in the same order.
    """
    words_by_call: dict[str, dict[_SideKey, list[Word]]] = defaultdict(lambda: defaultdict(list))
    for row, timeline in sides:
        shift = row.offset + row.clock_offset
        for word in timeline.words:
            words_by_call[get_call_id(row)][_get_side_key(row)].append(word.shift_by(shift))
    calls = {call: _Call(words) for call, words in words_by_call.items() if len(words) > 1}
    return [
        calls[call].annotate(row, timeline) if timeline.words and (call := get_call_id(row)) in calls else timeline
        for row, timeline in sides
    ]


class _Call:
    """The words of each side of a call, on the call's clock."""

    def __init__(self, words_by_side: dict[_SideKey, list[Word]]):
        self._reply_times: dict[_SideKey, list[float]] = {}
        turns_by_side: dict[_SideKey, list[Word]] = {}
        for key, words in words_by_side.items():
            words = sorted(words, key=lambda word: word.start)
            other_words = [word for other, side in words_by_side.items() if other != key for word in side]
            self._reply_times[key] = get_reply_times(_find_replies(words, other_words))
            side = Timeline("", "", 0, tuple(words), turn_ends=find_speaker_changes(words, self._reply_times[key]))
            turns_by_side[key] = list(map(_merge_words, split_into_turns(side)))
        self._other_turns = {
            key: sorted(
                (turn for other, turns in turns_by_side.items() if other != key for turn in turns),
                key=lambda turn: turn.start,
            )
            for key in words_by_side
        }

    def annotate(self, row: Row, timeline: Timeline) -> Timeline:
        key, shift = _get_side_key(row), row.offset + row.clock_offset
        turn_ends = timeline.turn_ends
        if turn_ends is None:
            turn_ends = find_speaker_changes(timeline.words, self._reply_times[key], shift)
        # A row may be a small part of its call. It keeps the turns that overlap it, and the last one before it.
        turns = self._other_turns[key]
        first = max(0, bisect_right(turns, shift, key=lambda turn: turn.end) - 1)
        last = bisect_left(turns, shift + timeline.duration, key=lambda turn: turn.start)
        other_turns = tuple(turn.shift_by(-shift) for turn in turns[first:last])
        return replace(
            timeline, turn_ends=turn_ends, other_turns=other_turns, call=get_call_id(row), clock_offset=shift
        )


def _find_replies(words: Sequence[Word], other_words: Iterable[Word]) -> Iterator[Word]:
    """Yield the `other_words` that can end a turn of `words`. Untranscribed speech is judged by its duration."""
    silences = find_silences(Timeline("", "", 0, tuple(words)))
    for word in other_words:
        duration = word.end - word.start
        if word.text:
            yield word
        elif duration > _MAX_BACKCHANNEL_SECONDS:
            yield from distribute_tokens([""] * round(duration / _TYPICAL_WORD_SECONDS), word.start, word.end)
        else:
            index = bisect_right(silences, (word.start + word.end) / 2, key=lambda silence: silence.start) - 1
            if index >= 0 and silences[index].lasts_at_least(_MIN_ANSWERED_SILENCE_SECONDS):
                yield word


def _merge_words(words: Sequence[Word]) -> Word:
    return Word(" ".join(word.text for word in words if word.text), words[0].start, max(word.end for word in words))
