"""Audio files as mono float32 at 16 kHz."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soxr

from causalturn.audio.container import HEADERLESS_FORMATS, AudioContainer, open_container, open_stream
from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import get_file_stamp

#: The extensions by which audio files are recognized in a directory. Decoding itself depends on the content.
AUDIO_SUFFIXES = frozenset(
    ".3gp .aac .ac3 .aif .aifc .aiff .amr .au .caf .flac .g722 .gsm .m4a .mka .mkv .mov .mp2 .mp3 .mp4 .oga .ogg "  # noqa: SIM905
    ".opus .sph .w64 .wav .wave .weba .webm .wma .wv".split()
).union(HEADERLESS_FORMATS)
#: The relative amplitude below which a channel is silent, or a copy of another one after a lossy codec.
SAME_CHANNEL_RESIDUE = 0.01
_BLOCK_SECONDS = 60
# Bounds the memory of a block at high sample rates and channel counts.
_MAX_BLOCK_VALUES = 2**24


@dataclass(frozen=True)
class AudioInfo:
    #: In seconds. For a lossy codec, it can include a few milliseconds of padding.
    duration: float
    channel_count: int
    sample_rate: int


class _Resampler:
    """Converts the consecutive blocks of one channel of `container` to 16 kHz.

    Narrowband Opus is first resampled to its original rate. That removes the spectral images that its decoder adds
    above the original Nyquist frequency, which are 40 to 60 dB below the speech and change transcripts.
    """

    def __init__(self, container: AudioContainer) -> None:
        rates = (container.sample_rate, min(container.original_sample_rate, SAMPLE_RATE), SAMPLE_RATE)
        self._stages = [
            soxr.ResampleStream(source, target, 1) for source, target in pairwise(rates) if source != target
        ]

    def resample_block(self, samples: Samples, is_last: bool) -> Samples:
        samples = np.ascontiguousarray(samples)
        for stage in self._stages:
            samples = stage.resample_chunk(samples, is_last)
        return samples


def read_audio_info(path: str | Path) -> AudioInfo:
    """Read the header of a file. The audio is decoded only if the header states no duration, as in MP3."""
    with open_container(Path(path)) as container:
        return AudioInfo(container.get_duration(), container.channel_count, container.sample_rate)


def read_channel_count(path: str | Path) -> int:
    """Read the number of channels from the header of a file."""
    with open_container(Path(path)) as container:
        return container.channel_count


def read_audio(
    path: str | Path, channel: int | None = None, offset: float = 0.0, duration: float | None = None
) -> Samples:
    """Read one channel of a file, resampled to 16 kHz.

    Args:
        path: An audio file in any supported container.
        channel: The zero-based channel. If None, all channels but one must be silent or copies of it.
        offset: The start, in seconds.
        duration: The maximum length, in seconds. If None, the file is read to its end.

    Returns:
        Samples of shape (samples,).

    Raises:
        InputError: The file is missing, damaged or over a limit, or has no audio in the range.
    """
    blocks = list(read_blocks(path, channel, offset, duration))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def read_blocks(
    path: str | Path, channel: int | None = None, offset: float = 0.0, duration: float | None = None
) -> Iterator[Samples]:
    """Yield the samples of `read_audio` in blocks of up to about a minute, so that memory use is bounded."""
    with open_container(Path(path)) as container:
        _validate_channel(container, channel)
        blocks = _read_source_blocks(container, offset, duration)
        first_block, is_only_block = next(blocks, (None, True))
        if first_block is None:
            raise InputError(f"{path} holds no audio" + (f" after {offset:g} s" if offset else ""))
        if channel is None:
            channel, *other_channels = (
                _select_distinct_channels([first_block])
                if is_only_block or container.channel_count == 1
                else _scan_channels(get_file_stamp(path), offset, duration)
            )
            if other_channels:
                raise InputError(
                    f"{path} has {container.channel_count} channels that differ: choose one with `channel`, "
                    "counted from 0"
                )
        resampler = _Resampler(container)
        for block, is_last in chain([(first_block, is_only_block)], blocks):
            yield resampler.resample_block(block[:, channel], is_last)


def read_stream_blocks(stream: BinaryIO, channel: int | None = None) -> Iterator[Samples]:
    """Decode a pipe, such as standard input, and yield 16 kHz samples as they arrive. There is no duration limit.

    `channel` is required if the stream has several.
    """
    with open_stream(stream, "standard input") as container:
        _validate_channel(container, channel)
        if channel is None and container.channel_count > 1:
            raise InputError(
                f"standard input has {container.channel_count} channels: choose one with `channel`, counted from 0"
            )
        resampler = _Resampler(container)
        for block in container.read_stream():
            yield resampler.resample_block(_validate_samples(container, block)[:, channel or 0], is_last=False)
        yield resampler.resample_block(np.zeros(0, np.float32), is_last=True)


def find_distinct_channels(path: str | Path) -> list[int]:
    """Return the loudest channel, and every channel that is neither silent nor a copy of it, in ascending order."""
    return [0] if read_channel_count(path) == 1 else list(_scan_channels(get_file_stamp(path), 0.0, None))


def _validate_channel(container: AudioContainer, channel: int | None) -> None:
    if channel is not None and not 0 <= channel < container.channel_count:
        raise InputError(f"{container.path} has no channel {channel}: it has {container.channel_count}, counted from 0")


def _validate_samples(container: AudioContainer, block: Samples) -> Samples:
    if not np.isfinite(block).all():
        raise InputError(f"{container.path} holds samples that are not numbers (NaN or infinity)")
    return block


def _read_source_blocks(
    container: AudioContainer, offset: float, duration: float | None
) -> Iterator[tuple[Samples, bool]]:
    """Yield blocks of shape (samples, channels) at the file's sample rate, and whether each is the last."""
    rate = container.sample_rate
    block_size = min(_BLOCK_SECONDS * rate, _MAX_BLOCK_VALUES // container.channel_count)
    pending: list[Samples] = []
    pending_count = 0
    for samples in container.read_samples(round(offset * rate), None if duration is None else round(duration * rate)):
        pending.append(samples)
        pending_count += len(samples)
        if pending_count > block_size:
            joined = np.concatenate(pending)
            pending, pending_count = [joined[block_size:].copy()], pending_count - block_size
            yield _validate_samples(container, joined[:block_size]), False
    if pending_count:
        yield _validate_samples(container, np.concatenate(pending)), True


@lru_cache(maxsize=4096)
def _scan_channels(stamp: tuple[str, int, int], offset: float, duration: float | None) -> tuple[int, ...]:
    """Find the distinct channels in a range of the file that `stamp` identifies."""
    with open_container(Path(stamp[0])) as container:
        return _select_distinct_channels(block for block, _ in _read_source_blocks(container, offset, duration))


def _select_distinct_channels(blocks: Iterable[Samples]) -> tuple[int, ...]:
    """Apply the rule of `find_distinct_channels` to `blocks` of shape (samples, channels)."""
    products = np.zeros((1, 1))
    for block in blocks:
        if block.shape[1] == 1:
            break
        values = block.astype(np.float64)
        products = products + values.T @ values
    energies = products.diagonal()
    loudest = int(energies.argmax())
    difference_energies = energies + energies[loudest] - 2 * products[loudest]
    is_distinct = np.minimum(energies, difference_energies) > SAME_CHANNEL_RESIDUE**2 * energies[loudest]
    return tuple(sorted([loudest, *np.flatnonzero(is_distinct).tolist()]))
