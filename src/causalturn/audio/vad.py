"""Speech probabilities from the Silero VAD. Only `find_speech_segments` imports torch."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.metadata import distribution
from types import ModuleType

import numpy as np
import onnxruntime
import xxhash

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.core.timeline import Word

FRAME_SAMPLES = 512
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
# The model reads this many samples before each frame.
_CONTEXT_SAMPLES = 64
_STATE_SIZE = 128
# Lazy and whole-recording passes use the same batches, so that they share memoized outputs.
_MAX_BATCH_FRAMES = 48
_MAX_BATCH_SAMPLES = _MAX_BATCH_FRAMES * FRAME_SAMPLES
_MAX_PENDING_SAMPLES = SAMPLE_RATE
_MODEL_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
# An entry holds 1.2 kB of outputs, and covers up to 1.5 s of audio.
_MAX_MEMOIZED_BATCHES = 16384
_memoized_outputs: OrderedDict[tuple[bytes, ...], list[Samples]] = OrderedDict()
_is_memoizing = ContextVar("is_memoizing", default=False)


@cache
def _load_model() -> onnxruntime.InferenceSession:
    """Locate the model through the package's metadata, because importing `silero_vad` imports torch."""
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    path = str(distribution("silero-vad").locate_file(_MODEL_FILE))
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@contextmanager
def memoize_probabilities() -> Iterator[None]:
    """In the block, reuse the model's outputs for audio that it has already processed in such a block."""
    with _is_memoizing.set(True):
        yield


def _run_session(inputs: dict[str, Samples]) -> list[Samples]:
    """Return the probabilities, the hidden state and the cell state, which must not be modified."""
    run = partial(_load_model().run, ["speech_probs", "hn", "cn"], inputs)
    if not _is_memoizing.get():
        return run()
    key = tuple(xxhash.xxh3_128_digest(array.data) for array in inputs.values())
    _memoized_outputs[key] = outputs = _memoized_outputs.pop(key, None) or run()
    if len(_memoized_outputs) > _MAX_MEMOIZED_BATCHES:
        _memoized_outputs.popitem(last=False)
    return outputs


class VadStream:
    """The VAD's state for one stream. The probabilities do not depend on how the audio is split into packets."""

    def __init__(self) -> None:
        self._pending_samples = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._hidden_state = self._cell_state = np.zeros((1, 1, _STATE_SIZE), np.float32)

    def process_audio(self, samples: Samples) -> Samples:
        """Return the speech probability of each frame that `samples` completes, from the audio up to its end."""
        audio = np.concatenate((self._pending_samples, samples), dtype=np.float32)
        frame_count = (len(audio) - _CONTEXT_SAMPLES) // FRAME_SAMPLES
        self._pending_samples = audio[frame_count * FRAME_SAMPLES :].copy()
        if not frame_count:
            return np.zeros(0, np.float32)
        shape, strides = (
            (frame_count, _CONTEXT_SAMPLES + FRAME_SAMPLES),
            (FRAME_SAMPLES * audio.itemsize, audio.itemsize),
        )
        frames = np.ndarray(shape, audio.dtype, audio, strides=strides)
        batch_starts = range(0, frame_count, _MAX_BATCH_FRAMES)
        return np.concatenate([self._run_model(frames[start : start + _MAX_BATCH_FRAMES]) for start in batch_starts])

    def _run_model(self, frames: Samples) -> Samples:
        """`frames` has shape (frame_count, context and frame samples)."""
        inputs = {"input": frames.copy(), "h": self._hidden_state, "c": self._cell_state}
        probabilities, self._hidden_state, self._cell_state = _run_session(inputs)
        return probabilities.ravel()


class LazyVadStream:
    """A `VadStream` that runs only when a probability is read. One call for many frames is cheaper than many.

    `gain` multiplies the audio as it is processed, so that audio which is never read is not copied.
    """

    def __init__(self, gain: float = 1.0) -> None:
        self._gain = gain
        self._stream = VadStream()
        self._pending_packets: list[Samples] = []
        self._pending_sample_count = 0
        # Element i is the probability at sample `(self._first_index + i) * FRAME_SAMPLES`.
        self._probabilities = [0.0]
        self._first_index = 0

    def append_audio(self, samples: Samples) -> None:
        """Add `samples`, which must not be modified afterwards. Earlier positions can no longer be read."""
        while self._pending_sample_count >= _MAX_PENDING_SAMPLES:
            self._process_pending_audio()
        self._first_index += len(self._probabilities) - 1
        del self._probabilities[:-1]
        self._pending_packets.append(samples)
        self._pending_sample_count += len(samples)

    def get_probability(self, position: int) -> float:
        """Return the probability of the last frame that ends at or before sample `position`."""
        index = position // FRAME_SAMPLES - self._first_index
        while index >= len(self._probabilities):
            self._process_pending_audio()
        return self._probabilities[index]

    def _process_pending_audio(self) -> None:
        """Process at most `_MAX_BATCH_SAMPLES`, since the reader may stop long before the end of a large packet."""
        packets = self._pending_packets
        audio = packets[0] if len(packets) == 1 else np.concatenate(packets)
        self._probabilities += self._stream.process_audio(audio[:_MAX_BATCH_SAMPLES] * self._gain).tolist()
        remainder = audio[_MAX_BATCH_SAMPLES:]
        self._pending_packets, self._pending_sample_count = [remainder] if len(remainder) else [], len(remainder)


def compute_speech_probabilities(audio: Samples) -> Samples:
    """Return one speech probability per `FRAME_SAMPLES` of `audio`."""
    return VadStream().process_audio(audio)


@cache
def import_silero() -> ModuleType:
    """Import `silero_vad` and restore torch's thread count, which the import sets to 1 for the whole process."""
    import torch

    thread_count = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(thread_count)
    return silero_vad


def find_speech_segments(audio: Samples, min_seconds: float = 0.25, max_seconds: float = float("inf")) -> list[Word]:
    """Return the speech segments of `audio` as words without text. Padding is off, since it understates latencies.

    Args:
        audio: Mono samples at 16 kHz.
        min_seconds: Shorter segments are dropped.
        max_seconds: Longer segments are split.
    """
    timestamps = import_silero().get_speech_timestamps_from_probs(
        compute_speech_probabilities(audio).tolist(),
        audio_length_samples=len(audio),
        speech_pad_ms=0,
        min_speech_duration_ms=1000 * min_seconds,
        max_speech_duration_s=max_seconds,
    )
    return [Word("", timestamp["start"] / SAMPLE_RATE, timestamp["end"] / SAMPLE_RATE) for timestamp in timestamps]
