"""Sample-accurate decoding of an audio file with PyAV, at its own sample rate and with all its channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from causalturn.audio.integrity import check_wav_length, is_ogg_truncated
from causalturn.core.samples import Samples
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import get_file_stamp

MAX_SECONDS = 4 * 3600
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4000, 384_000
MAX_CHANNELS = 64

#: FFmpeg's demuxer for each extension of headerless G.711, which is read as 8 kHz mono.
HEADERLESS_FORMATS = {".ulaw": "mulaw", ".mulaw": "mulaw", ".ul": "mulaw", ".alaw": "alaw", ".al": "alaw"}
# Playlist demuxers are excluded, because they open other files and URLs.
_DEMUXERS = "aac,ac3,aiff,alaw,amr,asf,au,avi,caf,flac,g722,gsm,matroska,mov,mp3,mulaw,nistsphere,ogg,w64,wav,wv"
# By default FFmpeg searches PCM for embedded S/PDIF, which makes opening a WAV file ten times slower.
_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file", "max_probe_packets": "1", "probesize": "8192"}
# Smaller packets slow a long read. Larger ones slow a short read, because FFmpeg probes the whole first packet.
_WAV_PACKET_BYTES = "8192"
# The location of the encoder's input sample rate in an OpusHead packet (RFC 7845).
_OPUS_INPUT_RATE_BYTES = slice(12, 16)
# The demuxers whose timestamps count samples exactly. Seeking in the others needs a `_SeekIndex`.
_EXACT_TIMESTAMPS = frozenset({"aiff", "alaw", "au", "caf", "flac", "mp3", "mulaw", "nistsphere", "ogg", "w64", "wav"})
# The demuxers whose duration is read from the file, where the others estimate it from the bit rate.
_DECLARED_DURATION = _EXACT_TIMESTAMPS - {"mp3"} | {"matroska", "mov"}
_DURATION_TOLERANCE_SECONDS = 0.25
# A lossy decoder needs earlier packets to converge: Opus's predictors, MP3's bit reservoir, overlapping windows.
_PREROLL_SECONDS = 0.6


@dataclass(frozen=True)
class _SeekIndex:
    #: The timestamp of each frame, shape (frames,).
    timestamps: NDArray[np.int64]
    #: The number of samples before each frame and, last, in the whole file; shape (frames + 1,).
    positions: NDArray[np.int64]


class AudioContainer:
    """The first audio stream of an open file. Positions and counts are in samples at `sample_rate`.

    Args:
        path: The file, or a name for error messages if `container` reads a pipe.
        container: The open container.
        has_stale_header: Whether the duration in the header is known to be wrong.
    """

    def __init__(self, path: Path, container: InputContainer, has_stale_header: bool = False) -> None:
        if not container.streams.audio or not container.streams.audio[0].codec_context:
            raise InputError(f"{path} is not readable as audio: it has no audio stream with a known codec")
        self.path = path
        self._container = container
        self._has_stale_header = has_stale_header
        self._format = container.format.name.partition(",")[0]
        self._stream = container.streams.audio[0]
        self._decoder = self._stream.codec_context
        self._decoder.thread_count = 1
        self.sample_rate: int = self._decoder.sample_rate
        self.channel_count: int = self._decoder.layout.nb_channels
        if not MIN_SAMPLE_RATE <= self.sample_rate <= MAX_SAMPLE_RATE:
            raise InputError(
                f"{path} has a sample rate of {self.sample_rate} Hz, outside the limits of {MIN_SAMPLE_RATE} to "
                f"{MAX_SAMPLE_RATE} Hz"
            )
        if not 1 <= self.channel_count <= MAX_CHANNELS:
            raise InputError(f"{path} has {self.channel_count} channels, outside the limits of 1 to {MAX_CHANNELS}")
        self._is_stateless = self._decoder.name.startswith("pcm_") or self._decoder.name == "flac"

    @property
    def original_sample_rate(self) -> int:
        """The sample rate before encoding. It differs from `sample_rate` in Opus, which FFmpeg decodes at 48 kHz."""
        header = self._decoder.extradata or b""
        rate = int.from_bytes(header[_OPUS_INPUT_RATE_BYTES], "little") if header.startswith(b"OpusHead") else 0
        return rate if rate >= MIN_SAMPLE_RATE else self.sample_rate

    @property
    def declared_duration(self) -> float | None:
        """The duration in seconds that the file states, if any."""
        if self._format not in _DECLARED_DURATION or self._has_stale_header:
            return None
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        is_only_stream = len(self._container.streams) == 1
        return self._container.duration / av.time_base if self._container.duration and is_only_stream else None

    def get_duration(self) -> float:
        """Return the duration in seconds. The file is decoded only if it does not state one."""
        return self.declared_duration or int(self._get_seek_index().positions[-1]) / self.sample_rate

    def read_samples(self, start: int, count: int | None) -> Iterator[Samples]:
        """Yield arrays of shape (samples, channels) with `count` samples from `start`, or all that remain if None.

        Call it once for each container.
        """
        limit = MAX_SECONDS * self.sample_rate
        if (count is None or count > limit) and (self.declared_duration or 0) * self.sample_rate - start > limit:
            raise _create_length_error(self.path)
        position, frames = self._seek(start)
        for frame in frames:
            frame_start, position = position, position + frame.samples
            is_last = count is not None and position >= start + count
            end = start + count if count is not None and is_last else position
            if end - start > limit:
                raise _create_length_error(self.path)
            if position > start:
                yield self._convert_frame(frame)[max(0, start - frame_start) : end - frame_start]
            if is_last:
                return
        self._check_duration(position / self.sample_rate)

    def read_stream(self) -> Iterator[Samples]:
        """Yield each frame, of shape (samples, channels), as soon as it is decoded. There is no duration limit."""
        return map(self._convert_frame, self._decode_frames())

    def _seek(self, start: int) -> tuple[int, Iterator[av.AudioFrame]]:
        """Return a position at or before `start`, less the pre-roll, and the frames from that position."""
        target = start if self._is_stateless else start - round(_PREROLL_SECONDS * self.sample_rate)
        # In ADPCM, G.722 and GSM, FFmpeg only estimates a position from the bit rate.
        is_seekable = self._is_stateless or not self._decoder.name.startswith(("adpcm_", "g722", "g726", "gsm"))
        if target < self.sample_rate // 2 or not is_seekable:
            return 0, self._decode_frames()
        # Vorbis timestamps are off by part of a block after a change of block size.
        is_exact = self._format in _EXACT_TIMESTAMPS and self._decoder.name != "vorbis"
        seek = self._seek_by_timestamp if is_exact else self._seek_by_index
        try:
            position, frames = seek(target)
        except av.FFmpegError, StopIteration:
            position = None
        if position is not None and 0 <= position <= max(target, start - (start - target) // 2):
            return position, frames
        # The target is past the end, or the demuxer cannot seek to it.
        return 0, _decode_file(self.path)

    def _seek_by_timestamp(self, target: int) -> tuple[int | None, Iterator[av.AudioFrame]]:
        samples_per_tick = (self._stream.time_base or 1) * self.sample_rate
        origin = self._stream.start_time or 0
        first_frame, frames = self._decode_from(origin + int(target / samples_per_tick))
        return None if first_frame.pts is None else round((first_frame.pts - origin) * samples_per_tick), frames

    def _seek_by_index(self, target: int) -> tuple[int | None, Iterator[av.AudioFrame]]:
        index = self._get_seek_index()
        if not len(index.timestamps):
            return None, iter(())
        frame_index = np.searchsorted(index.positions[:-1], target, "right") - 1
        first_frame, frames = self._decode_from(int(index.timestamps[frame_index]))
        matches = np.flatnonzero(index.timestamps == first_frame.pts)
        # A decoder may trim the first frame after a seek, so the position is counted back from the frame's end.
        return int(index.positions[matches[0] + 1]) - first_frame.samples if len(matches) == 1 else None, frames

    def _decode_from(self, timestamp: int) -> tuple[av.AudioFrame, Iterator[av.AudioFrame]]:
        """Seek to `timestamp` or earlier, and return the frame there and all frames from it on."""
        self._container.seek(timestamp, stream=self._stream)
        frames = self._decode_frames()
        # The first frame can be incomplete, and have the timestamp of its packet.
        if not self._is_stateless:
            next(frames)
        first_frame = next(frames)
        return first_frame, chain([first_frame], frames)

    def _get_seek_index(self) -> _SeekIndex:
        return _build_seek_index(get_file_stamp(self.path))

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        for packet in self._container.demux(self._stream):
            if packet.is_corrupt and self._format == "caf":
                raise _create_truncation_error(self.path)
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                if self._format != "mp3":
                    raise
                # The tag between two concatenated MP3 files is an invalid packet. Silence preserves the timestamps.
                if count := round((packet.duration or 0) * packet.time_base * self.sample_rate):
                    zeros = np.zeros((self.channel_count, count), np.float32)
                    frame = av.AudioFrame.from_ndarray(zeros, "fltp", self._decoder.layout.name)
                    frame.sample_rate, frame.pts = self.sample_rate, packet.pts
                    yield frame

    def _convert_frame(self, frame: av.AudioFrame) -> Samples:
        if frame.sample_rate != self.sample_rate or frame.layout.nb_channels != self.channel_count:
            raise InputError(f"{self.path} changes its sample rate or channel count in mid-stream: convert it to WAV")
        values = frame.to_ndarray()
        values = values.T if frame.format.is_planar else values.reshape(-1, self.channel_count)
        if values.dtype.kind == "f":
            return values.astype(np.float32, copy=False)
        scaled = np.multiply(values, 2.0 ** (1 - 8 * values.itemsize), dtype=np.float32)
        return scaled - 1 if values.dtype.kind == "u" else scaled

    def _check_duration(self, decoded_duration: float) -> None:
        """Compare the duration at the end of the stream with the one that the file states."""
        duration = self.declared_duration
        if self._format == "mp3":
            # An estimated duration is consistent with the file size, so only one from a header can imply more bytes.
            duration = (self._container.duration or 0) / av.time_base
            if duration * (self._decoder.bit_rate or 0) / 8 <= 1.02 * self.path.stat().st_size:
                return
        if duration is None or self._format == "wav":
            return
        if decoded_duration < duration - _DURATION_TOLERANCE_SECONDS:
            raise _create_truncation_error(self.path)
        if decoded_duration > duration + _DURATION_TOLERANCE_SECONDS and self._format in ("flac", "ogg", "nistsphere"):
            raise InputError(
                f"{self.path} holds {decoded_duration:.2f} s of audio, but its header states {duration:.2f} s, as "
                "after concatenating files: convert it to WAV"
            )


@contextmanager
def open_container(path: Path) -> Iterator[AudioContainer]:
    """Open an audio file. Any FFmpeg error inside the block becomes an `InputError` that names the file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    wav_length = check_wav_length(path)
    if wav_length == "truncated":
        raise _create_truncation_error(path)
    demuxer = HEADERLESS_FORMATS.get(path.suffix.lower())
    options = {"sample_rate": "8000"} if demuxer else {}
    if wav_length:
        demuxer, options = "wav", {"ignore_length": str(int(wav_length == "stale")), "max_size": _WAV_PACKET_BYTES}
    with _open_source(str(path.absolute()), path, demuxer, options) as container:
        if container.format.name == "ogg" and is_ogg_truncated(path):
            raise _create_truncation_error(path)
        yield AudioContainer(path, container, has_stale_header=wav_length == "stale")


@contextmanager
def open_stream(stream: BinaryIO, name: str) -> Iterator[AudioContainer]:
    """Open a pipe for `AudioContainer.read_stream`. Error messages refer to it as `name`."""
    # `read1` returns the bytes that have arrived, where `read` would wait for a full buffer.
    reader = SimpleNamespace(read=getattr(stream, "read1", stream.read))
    with _open_source(reader, Path(name), None, {"probesize": "2048"}) as container:
        yield AudioContainer(Path(name), container)


@contextmanager
def _open_source(source: Any, path: Path, demuxer: str | None, options: dict[str, str]) -> Iterator[InputContainer]:
    cause = "is not readable as audio"
    try:
        with av.open(source, "r", format=demuxer, container_options=_OPTIONS | options) as container:
            cause = "is truncated or damaged"
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path} {cause}: {error.strerror}") from error


def _decode_file(path: Path) -> Iterator[av.AudioFrame]:
    with open_container(path) as container:
        yield from container._decode_frames()


@lru_cache(maxsize=512)
def _build_seek_index(stamp: tuple[str, int, int]) -> _SeekIndex:
    """Decode the file that `stamp` identifies, and record the position of every frame."""
    timestamps, positions = [], [0]
    for frame in _decode_file(Path(stamp[0])):
        timestamps.append(frame.pts or 0)
        positions.append(positions[-1] + frame.samples)
        if positions[-1] > MAX_SECONDS * frame.sample_rate:
            raise _create_length_error(Path(stamp[0]))
    return _SeekIndex(np.array(timestamps, np.int64), np.array(positions, np.int64))


def _create_truncation_error(path: Path) -> InputError:
    return InputError(f"{path} is truncated: it ends before the length that it declares")


def _create_length_error(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_SECONDS // 3600} hours: split it")
