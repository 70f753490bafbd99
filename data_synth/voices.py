"""Text-to-speech with Piper. Word times come from the synthesizer's phoneme durations."""

import base64
import io
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.random import Generator

from causalturn.core.samples import SAMPLE_RATE, Samples, compute_rms, db_to_amplitude, resample
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.utils.cache import get_or_compute
from causalturn.utils.errors import import_extra
from causalturn.utils.files import write_bytes
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.hub import resolve_model_directory

#: The names of the Piper voices of each split.
VOICES = {
    "train": ("en_US-bryce-medium", "en_US-john-medium", "en_US-ljspeech-medium"),
    "dev": ("en_GB-cori-high",),
    "test": ("en_US-kristin-medium", "en_US-norman-medium"),
}
# Increment this when a change invalidates cached speech.
_CACHE_VERSION = 1
_SPEECH_RMS = 0.06
_FRAMES_PER_SECOND = 100
_FRAME_SAMPLES = SAMPLE_RATE // _FRAMES_PER_SECOND
# A frame is speech if its level is at least this fraction of the 95th percentile.
_RELATIVE_SPEECH_THRESHOLD = db_to_amplitude(-32)
_PACE_RANGE = (0.5, 1.4)
_PACE_SEARCH_STEPS = 3


@dataclass(frozen=True)
class Prosody:
    pace: float
    pitch: float


class Voice:
    """The Piper voice `name`. Clips are written to `directory`, so that a pool does not depend on the cache."""

    def __init__(self, name: str, directory: Path):
        self.name = name
        self._directory = directory

    def synthesize_speech(
        self, text: str, pace: float = 1.0, seconds: float | None = None, pitch: float = 1.0
    ) -> Timeline:
        """Synthesize `text`, with one timed word per whitespace-separated token.

        Args:
            text: The text to speak.
            pace: The factor applied to phoneme durations.
            seconds: If set, `pace` is replaced by the value that gives approximately this duration.
            pitch: The factor applied to all frequencies.
        """
        key = (_CACHE_VERSION, self.name, text, pace, seconds, pitch)
        clip = get_or_compute("speech", key, lambda: self._compute_cache_entry(text, pace, seconds, pitch))
        path = self._directory / f"{compute_fingerprint(key)}.flac"
        if not path.exists():
            write_bytes(path, base64.b64decode(clip["flac"]))
        words = tuple(Word(*word) for word in clip["words"])
        span = Span(str(path.resolve()), 0, clip["duration"])
        return Timeline(
            path.stem, self.name, span.duration, words, (span,), _SPEECH_RMS, fill_gaps=False, synthetic=True
        )

    @cached_property
    def _model_path(self) -> Path:
        locale, speaker, quality = self.name.split("-")
        file_name = f"en/{locale}/{speaker}/{quality}/{self.name}.onnx"
        return resolve_model_directory("rhasspy/piper-voices", (file_name, f"{file_name}.json")) / file_name

    @cached_property
    def _piper(self) -> Any:
        import_extra("onnx", "tts")
        return import_extra("piper_tts", "tts").PiperVoice.load(self._model_path, include_alignments=True)

    @cached_property
    def _duration_model(self) -> Any:
        """The voice without its vocoder, which predicts a phrase's duration at a fraction of the cost of synthesis."""
        onnx = import_extra("onnx", "tts")
        model = onnx.load(self._model_path)
        (output_name,) = (node.output[0] for node in model.graph.node if node.op_type == "Ceil")
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(output_name, onnx.TensorProto.FLOAT, None))
        input_names = [value.name for value in model.graph.input]
        subgraph = onnx.utils.Extractor(model).extract_model(input_names, [output_name])
        return import_extra("onnxruntime", "tts").InferenceSession(subgraph.SerializeToString())

    def _phonemize_text(self, text: str) -> list[str]:
        phoneme_ids = self._piper.config.phoneme_id_map
        sentences = self._piper.phonemize(text.replace("[[", ""))
        return [phoneme for sentence in sentences for phoneme in [*sentence, " "] if phoneme in phoneme_ids][:-1]

    def _search_pace(self, ids: list[int], target_seconds: float) -> float:
        config, pace = self._piper.config, 1.0
        for _ in range(_PACE_SEARCH_STEPS):
            scales = np.array([0, pace * config.length_scale, 0], np.float32)
            inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
            frame_counts = self._duration_model.run(None, inputs)[0].ravel()
            # The first two ids (start) and the last three (final punctuation and end) are silence.
            speech_seconds = max(1, frame_counts[2:-3].sum()) * config.hop_length / config.sample_rate
            pace = float(np.clip(pace * target_seconds / speech_seconds, *_PACE_RANGE))
        return pace

    def _compute_cache_entry(self, text: str, pace: float, seconds: float | None, pitch: float) -> dict[str, Any]:
        piper, phonemes, tokens = self._piper, self._phonemize_text(text), text.split()
        ids = piper.phonemes_to_ids(phonemes)
        pace = self._search_pace(ids, seconds) if seconds else pace
        # Piper's noise cannot be seeded. With the noise disabled, the output is deterministic.
        settings = import_extra("piper_tts", "tts").SynthesisConfig(
            length_scale=pace * pitch * piper.config.length_scale, noise_scale=0, noise_w_scale=0
        )
        audio, samples_per_id = piper.phoneme_ids_to_audio(ids, settings, include_alignments=True)
        sample_rate = piper.config.sample_rate * pitch
        audio = resample(audio, sample_rate)
        # The ids are the start symbol and the phonemes, each followed by a padding symbol.
        phoneme_onsets = np.cumsum(samples_per_id)[1::2] / sample_rate
        word_starts = _find_word_starts([self._phonemize_text(token) for token in tokens], phonemes)
        boundaries = [0, *(phoneme_onsets[index] for index in word_starts[1:]), len(audio) / SAMPLE_RATE]
        words = _trim_word_silence(tokens, boundaries, audio)
        speech = np.concatenate(
            [audio[int(start * SAMPLE_RATE) : int(end * SAMPLE_RATE) + 1] for _, start, end in words]
        )
        flac = io.BytesIO()
        soundfile.write(flac, np.clip(audio * _SPEECH_RMS / compute_rms(speech), -1, 1), SAMPLE_RATE, format="FLAC")
        return {
            "flac": base64.b64encode(flac.getvalue()).decode(),
            "words": words,
            "duration": len(audio) / SAMPLE_RATE,
        }


def _find_word_starts(word_phonemes: list[list[str]], phrase_phonemes: list[str]) -> list[int]:
    """Return each word's start index in `phrase_phonemes`. The match is approximate, since connected speech differs."""
    concatenated = [phoneme for word in word_phonemes for phoneme in [*word, " "]]
    blocks = SequenceMatcher(None, concatenated, phrase_phonemes, autojunk=False).get_matching_blocks()
    source_indices = [index for block in blocks for index in (block.a, block.a + block.size)]
    phrase_indices = [index for block in blocks for index in (block.b, block.b + block.size)]
    starts = np.cumsum([0, *(len(word) + 1 for word in word_phonemes[:-1])])
    return np.interp(starts, source_indices, phrase_indices).round().astype(int).tolist()


def _trim_word_silence(tokens: list[str], boundaries: list[float], audio: Samples) -> list[tuple[str, float, float]]:
    """Return each token with its start and end in seconds: its interval of `boundaries`, without silent edges."""
    levels = audio[: len(audio) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES).std(axis=1)
    speech_frames = np.flatnonzero(levels > _RELATIVE_SPEECH_THRESHOLD * np.percentile(levels, 95))
    frame_boundaries = [round(seconds * _FRAMES_PER_SECOND) for seconds in boundaries]
    words = []
    for token, start, stop in zip(tokens, frame_boundaries, frame_boundaries[1:], strict=False):
        frames = speech_frames[(speech_frames >= start) & (speech_frames < stop)]
        onset, offset = (int(frames[0]), int(frames[-1]) + 1) if len(frames) else (start, start)
        words.append((token, onset / _FRAMES_PER_SECOND, offset / _FRAMES_PER_SECOND))
    return words


def sample_prosody(rng: Generator, split: str) -> Prosody:
    """Sample a pace, and also a pitch if `split` is "train", which adds speaker variety to its three voices."""
    pitch = round(rng.uniform(0.85, 1.2), 2)
    return Prosody(pace=round(rng.uniform(0.8, 1.2), 2), pitch=pitch if split == "train" else 1.0)


def load_voices(split: str, directory: Path) -> list[Voice]:
    """Return the voices of `split`, which write their clips to `directory`."""
    return [Voice(name, directory) for name in VOICES[split]]
