"""Converts live audio packets to float32 samples at 16 kHz."""

import io
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.utils.errors import InputError

Encoding = Literal["linear16", "mulaw", "alaw"]
Packet = NDArray[Any] | bytes | bytearray | memoryview

MIN_RATE, MAX_RATE = 8000, 192_000
# Clipped or amplified audio can exceed 1. Far larger values are integers that were cast without scaling.
_MAX_AMPLITUDE = 16
_G711_SUBTYPES = {"mulaw": "ULAW", "alaw": "ALAW"}


class PacketDecoder:
    """Decodes and resamples the packets of one mono stream.

    Args:
        rate: The packets' sample rate in Hz.
        encoding: The format of packets that are bytes: little-endian 16-bit PCM, G.711 mu-law or G.711 A-law.
    """

    def __init__(self, rate: int, encoding: Encoding = "linear16"):
        if not MIN_RATE <= rate <= MAX_RATE:
            raise InputError(f"the sample rate must be from {MIN_RATE} to {MAX_RATE} Hz, not {rate}")
        if encoding not in get_args(Encoding):
            raise InputError(f"encoding must be one of {', '.join(get_args(Encoding))}, not {encoding!r}")
        self._encoding = encoding
        self._resampler = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, 1)

    def decode(self, packet: Packet) -> Samples:
        """Return a new array, since audio callbacks reuse their buffers. Resampling withholds a few samples."""
        if isinstance(packet, bytes | bytearray | memoryview):
            packet = self._decode_bytes(bytes(packet))
        samples = _convert_array(np.asarray(packet))
        return self._resampler.resample_chunk(samples) if self._resampler else samples

    def flush(self) -> Samples:
        """Return the samples that resampling has withheld. Call this after the last packet."""
        resampler, self._resampler = self._resampler, None
        empty = np.zeros(0, np.float32)
        return resampler.resample_chunk(empty, last=True) if resampler else empty

    def _decode_bytes(self, data: bytes) -> NDArray[Any]:
        if self._encoding != "linear16":
            return _build_g711_table(self._encoding)[np.frombuffer(data, np.uint8)]
        if len(data) % 2:
            raise InputError(f"a linear16 packet must have an even number of bytes, not {len(data)}")
        return np.frombuffer(data, "<i2")


@cache
def _build_g711_table(encoding: Encoding) -> Samples:
    """Return the sample value of each of the 256 codes."""
    codes = io.BytesIO(bytes(range(256)))
    subtype = _G711_SUBTYPES[encoding]
    return soundfile.read(codes, dtype="float32", samplerate=MIN_RATE, channels=1, format="RAW", subtype=subtype)[0]


def _convert_array(array: NDArray[Any]) -> Samples:
    is_mono = array.ndim == 1 or array.shape[1:] == (1,)
    if not is_mono or not (array.dtype == np.int16 or array.dtype.kind == "f"):
        raise InputError(f"audio must be floats or int16 of shape (n,) or (n, 1), not {array.dtype} of {array.shape}")
    samples = array.reshape(-1).astype(np.float32) / np.float32(32768 if array.dtype == np.int16 else 1)
    if not (np.abs(samples) < _MAX_AMPLITUDE).all():
        raise InputError("float samples must be finite and scaled to about -1 to 1")
    return samples
