"""Transcripts of real conversations, synthesized with text-to-speech at their original times."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from causalturn.core.splicing import slice_words
from causalturn.core.timeline import Timeline, Word, split_at_gaps
from causalturn.core.turns import MIN_PAUSE_SECONDS, find_silences
from causalturn.corpora.word_times import split_spoken_tokens
from causalturn.utils.logging import track_progress
from data_synth.augmentation import sample_noise_floor
from data_synth.voices import Voice, load_voices

_MARGIN_SECONDS = 0.05


def synthesize_dialogue(transcripts: list[Timeline], split: str, directory: Path) -> list[Timeline]:
    """Synthesize each of `transcripts` with a voice of `split`, and write the clips to `directory`."""
    voices = load_voices(split, directory)
    return [
        _synthesize_stream(transcript, voices[index % len(voices)], seed=index)
        for index, transcript in enumerate(track_progress(transcripts, f"Synthesizing {split} dialogue"))
    ]


def _synthesize_stream(transcript: Timeline, voice: Voice, seed: int) -> Timeline:
    """Start each phrase at its original time, at the pace that best matches its original duration.

    A phrase that overruns delays the following ones, so no silence is shortened. Word times and turn ends are those of
    the synthesized speech.
    """
    original_turn_ends = {silence.start for silence in find_silences(transcript) if silence.ends_turn}
    stream = Timeline(transcript.id, voice.name, 0, fill_gaps=False, synthetic=True)
    turn_ends: list[float] = []
    previous_end = 0.0
    for phrase in split_at_gaps(transcript.words, MIN_PAUSE_SECONDS):
        start, end = phrase[0].start, max(word.end for word in phrase)
        speech = _synthesize_phrase(voice, phrase, round(end - start, 2))
        earliest_start = stream.words[-1].end + start - previous_end if stream.words else _MARGIN_SECONDS
        stream = stream.overlay_timeline(speech, max(start, earliest_start) - speech.words[0].start)
        if end in original_turn_ends:
            turn_ends.append(stream.words[-1].end)
        previous_end = end
    noise_floor = sample_noise_floor(np.random.default_rng(seed), stream.level)
    return replace(stream, turn_ends=tuple(turn_ends), room=noise_floor)


def _synthesize_phrase(voice: Voice, phrase: tuple[Word, ...], seconds: float) -> Timeline:
    text = " ".join(token for word in phrase for token in split_spoken_tokens(word.text))
    if not text.endswith((".", "?", "!", ",")):
        text = f"{text.rstrip('-')},"  # Without a comma, the voice uses sentence-final intonation.
    speech = voice.synthesize_speech(text, seconds=max(seconds, 0.1))
    return slice_words(speech, 0, len(speech.words), _MARGIN_SECONDS, _MARGIN_SECONDS)
