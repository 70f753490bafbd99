"""Counts an adapter's errors under echo, background voices, level changes and noise, and at the joins of long turns.

    python benchmarks/interference.py CALLS SPEECH NOISE [--adapter DIR] [--split dev] [--count 12] [--json]

CALLS is the Harper Valley corpus, whose callers speak the turns. SPEECH is a manifest of read speech with word times,
which gives the echo, the background voice and the long turns. NOISE is a directory of recordings without speech. A
turn is correct if it is the only one, ends at most 1.5 s after its clean version, and differs from that version's
transcript by at most a quarter of its words.
"""

import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from callers import load_caller_sides, slice_speech
from causalturn import Endpointer, Event
from causalturn.audio.decoding import read_audio
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, Samples, compute_rms, db_to_amplitude, seconds_to_samples
from causalturn.core.timeline import Timeline
from causalturn.core.turns import split_into_turns
from causalturn.core.wer import count_word_errors
from causalturn.corpora.config import SplitName
from workload import load_recordings

HOTWORDS = "Zentra, Kowalsky, amlodipine, Oregon, checking account, Harper Valley"
MAX_EXTRA_DELAY, MAX_ERROR_SHARE = 1.5, 0.25
TURN_SECONDS = (2, 5)
MAX_ANSWER_SECONDS = 0.7
NOISE_SECONDS = 20
JOIN_SEGMENT_SECONDS, UNSPLIT_SEGMENT_SECONDS, MAX_LONG_TURN_SECONDS = 5, 25, 18


def set_level(audio: Samples, reference: Samples, decibels: float) -> Samples:
    """Scale `audio` to `decibels` relative to the RMS of `reference`."""
    return audio * np.float32(compute_rms(reference) / compute_rms(audio) * db_to_amplitude(decibels))


def detect_ends(endpointer: Endpointer, *parts: Samples | float, context: str = "") -> list[Event]:
    """Return the ends in `parts`, which are audio and seconds of silence, over a noise floor of -75 dB."""
    arrays = [np.zeros(seconds_to_samples(part)) if isinstance(part, float | int) else part for part in (1, *parts, 4)]
    audio = np.concatenate(arrays, dtype=np.float64)
    audio += db_to_amplitude(-75) * np.random.default_rng(0).standard_normal(len(audio))
    return [event for event in endpointer.transcribe(audio, context) if event.event == "end" and event.text]


def is_same_turn(ends: Sequence[Event], expected: Event, shift_seconds: float = 0) -> bool:
    if len(ends) != 1 or ends[0].time > expected.time + shift_seconds + MAX_EXTRA_DELAY:
        return False
    error_count, word_count = count_word_errors(expected.text or "", ends[0].text or "")
    return error_count <= MAX_ERROR_SHARE * word_count


def count_turn_results(endpointer: Endpointer, turn: Samples, other: Timeline, noise: Samples) -> Counter[str]:
    """Count the conditions under which `turn` is handled correctly. `other` is the agent or the background voice."""
    if len(clean_ends := detect_ends(endpointer, turn)) != 1:
        return Counter()
    (clean,), other_audio = clean_ends, render_timeline(other)
    sentence, context = slice_speech(other_audio, other.words[:8]), " ".join(word.text for word in other.words[:8])
    voice = slice_speech(other_audio, other.words)[: 6 * SAMPLE_RATE]

    def scale_tail(decibels: float) -> Samples:
        split = seconds_to_samples(0.8)
        return np.concatenate((turn[:split], turn[split:] * db_to_amplitude(decibels)))

    def count_later_turns(decibels: float) -> int:
        ends = detect_ends(endpointer, turn, 4, set_level(sentence, turn, decibels), context=context)
        return sum(end.time > 5 + len(turn) / SAMPLE_RATE for end in ends)

    ends_after_noise = detect_ends(endpointer, set_level(noise[: SAMPLE_RATE // 2], turn, 0), 0.5, turn)
    speech_end = 2 + len(turn) / SAMPLE_RATE
    results = {
        "turns": True,
        "no_timeout_in_speech_after_noise": not any(
            end.trigger == "timeout" and 2 < end.time < speech_end for end in ends_after_noise
        ),
        "echo_at_-25_db_gives_no_turn": not count_later_turns(-25),
        "repetition_at_0_db_gives_a_turn": count_later_turns(0) > 0,
        "correct_with_voice_at_-15_db": is_same_turn(
            detect_ends(endpointer, turn, 0.3, set_level(voice, turn, -15)), clean
        ),
        "correct_with_voice_at_-25_db": is_same_turn(detect_ends(endpointer, turn, set_level(voice, turn, -25)), clean),
        "correct_after_15_db_drop": is_same_turn(detect_ends(endpointer, scale_tail(-15)), clean),
        "correct_after_30_db_drop": is_same_turn(detect_ends(endpointer, scale_tail(-30)), clean),
    }
    return Counter({name: int(is_correct) for name, is_correct in results.items()})


def count_answer_results(endpointer: Endpointer, answer: Samples) -> Counter[str]:
    beep = (db_to_amplitude(-9) * np.sin(2 * np.pi * 1000 * np.arange(6400) / SAMPLE_RATE)).astype(np.float32)
    ends = detect_ends(endpointer, beep, 0.6, set_level(answer, beep, -32))
    return Counter(soft_answers=1, soft_answer_after_beep_gives_a_turn=int(bool(ends)))


def count_join_errors(endpointer: Endpointer, recording: Timeline) -> Counter[str]:
    """Count the word errors in one turn, both split into short segments and unsplit."""
    audio, counts = render_timeline(recording), Counter[str]()
    for name, max_segment in (("split", JOIN_SEGMENT_SECONDS), ("unsplit", UNSPLIT_SEGMENT_SECONDS)):
        policy = endpointer.policy.copy_with(max_segment=max_segment, threshold=1, format_numbers=False)
        ends = detect_ends(Endpointer.from_engine(endpointer.engine, policy), audio)
        error_count, word_count = count_word_errors(recording.text, " ".join(end.text or "" for end in ends))
        counts[f"long_turn_errors_{name}"] = error_count
    counts["long_turn_words"] = word_count
    return counts


def count_noise_turns(endpointer: Endpointer, noise: Samples) -> Counter[str]:
    ends = detect_ends(endpointer, noise, context=HOTWORDS)
    return Counter(noise_seconds=len(noise) // SAMPLE_RATE, noise_turns=len(ends))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("speech")
    parser.add_argument("noise", type=Path)
    parser.add_argument("--adapter", help="By default, the pretrained adapter.")
    parser.add_argument("--split", choices=get_args(SplitName), default="dev")
    parser.add_argument("--count", type=int, default=12, help="The number of caller sides.")
    parser.add_argument("--json", action="store_true", help="Print only the last line, which is JSON.")
    arguments = parser.parse_args()
    endpointer = Endpointer(arguments.adapter, partials=False, eager_threshold=None)
    recordings = load_recordings(arguments.speech, 4 * arguments.count, Path())
    noises = [read_audio(path, 0, duration=NOISE_SECONDS) for path in sorted(arguments.noise.glob("*.flac"))]
    counts: Counter[str] = Counter()
    for index, side in enumerate(load_caller_sides(arguments.calls, arguments.split, arguments.count)):
        audio = render_timeline(side)
        turns = [slice_speech(audio, words) for words in split_into_turns(side)]
        for turn in [turn for turn in turns if TURN_SECONDS[0] < len(turn) / SAMPLE_RATE < TURN_SECONDS[1]][:1]:
            counts.update(count_turn_results(endpointer, turn, recordings[index], noises[index % len(noises)]))
        for answer in [turn for turn in turns if len(turn) / SAMPLE_RATE < MAX_ANSWER_SECONDS][:1]:
            counts.update(count_answer_results(endpointer, answer))
    long_turns = [
        recording for recording in recordings if 2 * JOIN_SEGMENT_SECONDS < recording.duration < MAX_LONG_TURN_SECONDS
    ]
    for recording in long_turns[: arguments.count // 2]:
        counts.update(count_join_errors(endpointer, recording))
    for noise in noises:
        counts.update(count_noise_turns(endpointer, noise))
    for name, count in () if arguments.json else counts.items():
        print(f"{name:<40}{count}")
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
