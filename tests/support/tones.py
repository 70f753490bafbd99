"""Synthetic speech in which each word is one sine tone, so that tests need no corpus and have exact word times."""

import json
from dataclasses import replace

import numpy as np
import soundfile

from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.core.turns import EAGER_SILENCE_SECONDS, END_SILENCE_SECONDS
from causalturn.inference.engine import Hypothesis, TimedWord
from causalturn.labeling.completeness import judge_by_word_list
from causalturn.labeling.dictation.slots import SLOTS

PITCHES = {"red": 400, "green": 700, "blue": 1100, "gold": 1600, "the": 2200, "and": 2900}
WORDS = list(PITCHES)
SENTENCES = ["red and green", "blue the gold", "green the red blue", "gold and blue green"]
WORD_SECONDS = 0.3
WORD_GAP = 0.05
# The VAD does not classify tones as speech.
TONE_POLICY = Policy(gate="adaptive")


def synthesize_tones(script, noise=1e-3, seed=0, pitch=1.0):
    """Return the audio and timed words of `script`, which consists of words and seconds of silence."""
    segments, words, time = [], [], 0.0
    for item in script.split():
        if item in PITCHES:
            count = seconds_to_samples(WORD_SECONDS)
            ramp = np.minimum(1, np.minimum(np.arange(count), np.arange(count)[::-1]) / 80)
            segments += [0.1 * ramp * np.sin(2 * np.pi * PITCHES[item] * pitch * np.arange(count) / SAMPLE_RATE)]
            words.append({"word": item, "start": round(time, 3), "end": round(time + WORD_SECONDS, 3)})
            time += WORD_SECONDS
        silence = WORD_GAP if item in PITCHES else float(item)
        segments.append(np.zeros(seconds_to_samples(silence)))
        time += silence
    audio = np.concatenate(segments)
    return (audio + noise * np.random.default_rng(seed).standard_normal(len(audio))).astype(np.float32), words


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_recording(directory, name, script, **tone_options):
    """Write a recording and return its manifest row."""
    audio, words = synthesize_tones(script, **tone_options)
    soundfile.write(directory / f"{name}.wav", audio, SAMPLE_RATE)
    text = " ".join(word["word"] for word in words)
    return {
        "audio_filepath": f"{name}.wav",
        "id": name,
        "text": text,
        "duration": len(audio) / SAMPLE_RATE,
        "words": words,
    }


def write_digits(path, *speakers):
    """Write a manifest like FSDD's: one untimed word in each file, surrounded by silence."""
    digit_words = [word for word in SLOTS["digit"] if word != "oh"]
    rows = [
        {
            **write_recording(path.parent, f"{speaker}-{word}", "0.1 red 0.4", pitch=1 + index / 4, seed=seed),
            "words": [],
            "text": word,
        }
        | {"speaker": speaker}
        for seed, speaker in enumerate(speakers)
        for index, word in enumerate(digit_words)
    ]
    return write_rows(path, rows)


def write_corpus(directory):
    """Write every sentence for every speaker. Half of the recordings have a pause after "the" or "and"."""
    directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for split, speakers in {"train": 5, "dev": 2, "test": 6}.items():
        rows = []
        for speaker in range(speakers):
            pitch = rng.uniform(0.99, 1.01)
            for number, sentence in enumerate(SENTENCES):
                first_word, connective, remainder = sentence.split(" ", 2)
                pause = rng.uniform(0.6, 1.0) if (number + speaker) % 2 else 0
                script = f"0.5 {first_word} {connective} {pause:.2f} {remainder} 0.6"
                row = write_recording(directory, f"{split}-{speaker}-{number}", script, seed=len(rows), pitch=pitch)
                rows.append({**row, "speaker": f"{split}-{speaker}"})
        write_rows(directory / f"{split}.jsonl", rows)
    return directory


def decode_tones(requests):
    """Recognize tones without errors, and apply the causal labeling rule. Tokens are indices into `WORDS`."""
    return [_decode_request(request) for request in requests]


def _decode_request(request):
    if not request.transcribe:
        return Hypothesis()
    frames = request.audio[: len(request.audio) // 160 * 160].reshape(-1, 160)
    is_tone = frames.std(axis=1) > 0.03
    edges = np.flatnonzero(np.diff(is_tone, prepend=False, append=False)).reshape(-1, 2)
    word_ids, word_times = [], []
    for start, end in edges:
        if end - start >= 25:
            word_times.append((int(start) / 100, int(end) / 100))
            spectrum = np.abs(np.fft.rfft(frames[start:end].ravel(), SAMPLE_RATE))
            word_ids.append(int(np.abs(np.array(list(PITCHES.values())) - spectrum.argmax()).argmin()))
    assert tuple(word_ids[: len(request.previous_turn_tokens)]) == request.previous_turn_tokens
    tokens = (*request.prefix, *word_ids[len(request.previous_turn_tokens) + len(request.prefix) :])
    words = [WORDS[token] for token in tokens]
    silence = (len(frames) - edges[-1][1]) / 100 if len(edges) else 0
    p_end, p_eager = (
        0.9 if silence >= min_silence - 0.03 and judge_by_word_list(words) else 0.1
        for min_silence in (END_SILENCE_SECONDS, EAGER_SILENCE_SECONDS)
    )
    # A forced word may lie outside the audio.
    word_times = [(0, 0)] * (len(words) - len(word_times)) + word_times[len(request.previous_turn_tokens) :]
    timed_words = tuple(TimedWord(word, *times, 0.9, 1) for word, times in zip(words, word_times, strict=False))
    return Hypothesis(tokens, len(tokens), " ".join(words), p_end, p_eager, words=timed_words * request.return_words)


def sample_script(rng, words=30):
    pauses = rng.choice([0, 0, 0, 0.15, 0.4, 0.7, 1.3, 3.5], words)
    return "0.6 " + " ".join(f"{rng.choice(WORDS)} {pause}" for pause in pauses)


def decode_with_forecast(requests):
    """As `decode_tones`, with the forecast of a finished turn after complete words, and of a long pause otherwise."""
    return [
        replace(hypothesis, forecast=_forecast_tones(request)) if request.return_features else hypothesis
        for request, hypothesis in zip(requests, decode_tones(requests), strict=True)
    ]


def _forecast_tones(request):
    is_finished = _decode_request(replace(request, transcribe=True)).p_eager > 0.5
    return (0,) * 8 + ((0, 1) if is_finished else (0.99, 0.01))
