"""Single turns synthesized with Piper from templates or transcripts: complete, with a hesitation, or abandoned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np
from numpy.random import Generator

from causalturn.core.splicing import concatenate_timelines, slice_words
from causalturn.core.text import FILLERS
from causalturn.core.timeline import Timeline, split_at_gaps
from causalturn.core.turns import MIN_PAUSE_SECONDS
from causalturn.corpora.word_times import split_spoken_tokens
from causalturn.labeling.markers import SENTENCE_PUNCTUATION
from causalturn.utils.errors import InputError
from causalturn.utils.logging import track_progress
from data_synth.augmentation import wrap_as_single_turn
from data_synth.templates import sample_exchange
from data_synth.voices import Voice, load_voices, sample_prosody

_HESITATION_PROBABILITY = 0.6
_FILLER_PROBABILITY = 0.35
_CONTEXT_PROBABILITY = 0.4
_MAX_PHRASE_WORDS = 14
# Without this limit, most phrases would be "Yeah." or "Okay.".
_MAX_PHRASE_REPEATS = 4


def synthesize_turns(split: str, count: int, directory: Path) -> list[Timeline]:
    """Synthesize `count` template turns with the voices of `split`, and write the clips to `directory`.

    Most turns of several words have a pause at a word after which the turn is incomplete.
    """
    voices = load_voices(split, directory)
    turns = []
    for index in track_progress(range(count), f"Synthesizing {split} sentences"):
        rng = np.random.default_rng([crc32(split.encode()), index])
        exchange = sample_exchange(rng, split)
        tokens = list(exchange.tokens)
        candidates = [length for length, can_end in enumerate(exchange.can_end_after, 1) if not can_end]
        pause_after = int(rng.choice(candidates)) if candidates and rng.random() < _HESITATION_PROBABILITY else 0
        if pause_after and rng.random() < _FILLER_PROBABILITY:
            tokens[pause_after - 1] = tokens[pause_after - 1].rstrip(",") + ","
            tokens.insert(pause_after, f"{rng.choice(['um', 'uh'])},")
            pause_after += 1
        speech = _synthesize_with_pause(voices[index % len(voices)], tokens, pause_after, rng, split)
        context = exchange.agent_prompt if rng.random() < _CONTEXT_PROBABILITY else ""
        turns.append(wrap_as_single_turn(replace(speech, id=f"{split}-{index}", context=context), rng))
    return turns


def _synthesize_with_pause(
    voice: Voice, tokens: Sequence[str], pause_after: int, rng: Generator, split: str
) -> Timeline:
    """Pause after `pause_after` words, unless it is 0. Piper's input has a comma there, and the transcript does not."""
    text = " ".join(
        token.rstrip(",-") + "," if count == pause_after else token for count, token in enumerate(tokens, 1)
    )
    prosody = sample_prosody(rng, split)
    speech = voice.synthesize_speech(text, prosody.pace, pitch=prosody.pitch)
    words = tuple(replace(word, text=token) for word, token in zip(speech.words, tokens, strict=True))
    speech = replace(speech, words=words)
    if not 0 < pause_after < len(words):
        return slice_words(speech, 0, len(words), 0.1, 0.1)
    prefix, suffix = (
        slice_words(speech, 0, pause_after, 0.1, 0.1),
        slice_words(speech, pause_after, len(words), 0.1, 0.1),
    )
    return concatenate_timelines(prefix, suffix, rng.uniform(0.3, 1.2))


def synthesize_phrases(transcripts: Sequence[Timeline], split: str, count: int, directory: Path) -> list[Timeline]:
    """Synthesize up to `count` phrases of `transcripts` with the voices of `split`, into `directory`.

    A phrase starts after a silence and ends at the next silence or filler, so it may be a sentence or a fragment.
    """
    rng = np.random.default_rng(0)
    phrases = _extract_phrases(transcripts)
    if not phrases:
        raise InputError("the transcripts contain no phrase to synthesize")
    voices = load_voices(split, directory)
    phrase_indices = rng.permutation(len(phrases))[:count].tolist()
    turns = []
    for index, phrase_index in enumerate(track_progress(phrase_indices, "Synthesizing phrases")):
        tokens, voice = phrases[phrase_index].split(), voices[index % len(voices)]
        pause_after = 0 if tokens[-1].endswith(SENTENCE_PUNCTUATION) else len(tokens)
        speech = _synthesize_with_pause(voice, tokens, pause_after, np.random.default_rng(phrase_index), split)
        turns.append(wrap_as_single_turn(speech, rng))
    return turns


def _extract_phrases(transcripts: Sequence[Timeline]) -> list[str]:
    counts: Counter[str] = Counter()
    for transcript in transcripts:
        for words in split_at_gaps(transcript.words, MIN_PAUSE_SECONDS):
            tokens = split_spoken_tokens(" ".join(word.text for word in words).replace("...", " "))
            filler_ends = [
                end for end, token in enumerate(tokens, 1) if end > 2 and token.strip(",.").lower() in FILLERS
            ]
            if filler_ends:
                tokens = tokens[: filler_ends[0] - len(tokens) % 2]  # Half of the phrases keep the filler.
            # Piper cannot produce a truncated word or a hum.
            is_pronounceable = not any(token.endswith("-") or "mm" in token.lower()[:3] for token in tokens)
            if 0 < len(tokens) <= _MAX_PHRASE_WORDS and is_pronounceable:
                counts[" ".join(tokens)] += 1
    return [phrase for phrase, count in counts.items() for _ in range(min(count, _MAX_PHRASE_REPEATS))]
