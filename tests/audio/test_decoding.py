import io
import os
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import welch

from causalturn.audio import container
from causalturn.audio.decoding import (
    find_distinct_channels,
    read_audio,
    read_audio_info,
    read_blocks,
    read_stream_blocks,
)
from causalturn.core.samples import SAMPLE_RATE, resample
from causalturn.utils.errors import InputError
from tests.support.tones import synthesize_tones

AUDIO, _ = synthesize_tones("0.3 red green 0.3")
LONG_AUDIO, _ = synthesize_tones("red green 0.4 blue gold 0.3 " * 4, noise=0.01)
# For each file name, FFmpeg's muxer, encoder and sample rate.
ENCODINGS = {
    "a.wav": ("wav", "pcm_s16le", 16000),
    "mulaw.WAV": ("wav", "pcm_mulaw", 8000),
    "g722.wav": ("wav", "g722", 16000),
    "adpcm.wav": ("wav", "adpcm_ima_wav", 16000),
    "é b.flac": ("flac", "flac", 48000),
    "a.ogg": ("ogg", "libopus", 48000),
    "a.mp3": ("mp3", "libmp3lame", 22050),
    "a.m4a": ("ipod", "aac", 16000),
    "a.webm": ("webm", "libopus", 48000),
    "a.mka": ("matroska", "flac", 44100),
    "a.caf": ("caf", "pcm_s16be", 16000),
    "a.ulaw": ("mulaw", "pcm_mulaw", 8000),
}
# For each file name, libsndfile's format and subtype.
SOUNDFILE_ENCODINGS = {
    "vorbis.ogg": ("OGG", "VORBIS"),
    "a.sph": ("NIST", "ULAW"),
    "gsm.wav": ("WAV", "GSM610"),
    "rf64.wav": ("RF64", "PCM_16"),
}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def encode_audio(name, audio=LONG_AUDIO, buffer_type=io.BytesIO):
    buffer = buffer_type()
    if name in SOUNDFILE_ENCODINGS:
        file_format, subtype = SOUNDFILE_ENCODINGS[name]
        soundfile.write(buffer, resample(audio, SAMPLE_RATE, 8000), 8000, subtype, format=file_format)
        return buffer.getvalue()
    muxer, encoder, rate = ENCODINGS[name]
    with av.open(buffer, "w", format=muxer) as output:
        stream = output.add_stream(encoder, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        output.mux([*stream.encode(frame), *stream.encode()])
    return buffer.getvalue()


def write_file(path, content):
    path.write_bytes(content)
    return path


def get_duration(path):
    return len(read_audio(path)) / SAMPLE_RATE


@pytest.mark.parametrize("name", [*ENCODINGS, *SOUNDFILE_ENCODINGS])
def test_every_container_decodes_whole_and_seeks_to_the_sample(tmp_path, name):
    path = write_file(tmp_path / name, encode_audio(name))
    whole = read_audio(path)
    assert len(whole) == pytest.approx(len(LONG_AUDIO), abs=1100)
    assert read_audio_info(path).duration == pytest.approx(len(whole) / SAMPLE_RATE, abs=0.03)
    # The envelope is compared, because some codecs delay their output.
    envelopes = (audio[:128_000].reshape(-1, 3200).std(axis=1) for audio in (whole, LONG_AUDIO))
    assert np.corrcoef(*envelopes)[0, 1] > 0.9
    # A multiple of 20 ms is a whole number of samples at every rate. The resampler's edges are not compared.
    for offset in np.random.default_rng(0).integers(0, 350, 8) / 50:
        start = round(offset * SAMPLE_RATE)
        excerpt = read_audio(path, offset=offset, duration=0.5)
        assert len(excerpt) == 8000
        np.testing.assert_allclose(excerpt[400:-400], whole[start + 400 : start + 7600], atol=2e-3)
    with pytest.raises(InputError, match="no audio after 30 s"):
        read_audio(path, offset=30)


@pytest.mark.parametrize(
    ("suffix", "subtype"),
    [
        *(("wav", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")),
        *(("flac", subtype) for subtype in ("PCM_S8", "PCM_16", "PCM_24")),
    ],
)
def test_lossless_samples_equal_those_of_libsndfile(tmp_path, suffix, subtype):
    path = tmp_path / f"a.{suffix}"
    soundfile.write(path, np.stack([LONG_AUDIO[::-1], LONG_AUDIO], axis=1), SAMPLE_RATE, subtype)
    expected = soundfile.read(path, dtype="float32")[0][:, 1]
    for start in (0, 1, 33_333, len(expected) - 5):
        assert np.array_equal(read_audio(path, 1, start / SAMPLE_RATE), expected[start:])


def test_blocks_of_a_long_file_are_contiguous(tmp_path):
    audio = np.tile(synthesize_tones("red green")[0][::2], 100)
    soundfile.write(tmp_path / "a.wav", np.stack([0 * audio, audio], axis=1), 8000, "FLOAT")
    blocks = list(read_blocks(tmp_path / "a.wav"))
    assert len(blocks) == 2
    np.testing.assert_allclose(np.concatenate(blocks), resample(audio, 8000), atol=1e-5)


def test_distinct_channels_are_never_mixed(tmp_path):
    other = np.roll(AUDIO, 3000)
    for name, second_channel in {"copy": AUDIO, "silent": 0 * AUDIO, "call": other}.items():
        soundfile.write(tmp_path / f"{name}.wav", np.stack([AUDIO, second_channel], axis=1), SAMPLE_RATE, "FLOAT")
    assert np.array_equal(read_audio(tmp_path / "copy.wav"), AUDIO)
    assert np.array_equal(read_audio(tmp_path / "silent.wav"), AUDIO)
    assert np.array_equal(read_audio(tmp_path / "call.wav", channel=1), other)
    assert [find_distinct_channels(tmp_path / name) for name in ("silent.wav", "call.wav")] == [[0], [0, 1]]
    with pytest.raises(InputError, match="channels that differ"):
        read_audio(tmp_path / "call.wav")


def test_invalid_files_are_reported_with_their_cause(tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "valid.wav", AUDIO, SAMPLE_RATE)
    (tmp_path / "playlist.wav").write_text("ffconcat version 1.0\nfile valid.wav\n")
    soundfile.write(tmp_path / "empty.wav", AUDIO[:0], SAMPLE_RATE)
    soundfile.write(tmp_path / "nan.wav", AUDIO * np.nan, SAMPLE_RATE, "FLOAT")
    soundfile.write(tmp_path / "slow.wav", AUDIO, 1)
    causes = {
        "text": "not readable",
        "playlist": "not readable",
        "empty": "no audio",
        "nan": "NaN",
        "absent": "no such file",
        "nul\0": "no such file",
        "slow": "sample rate of 1 Hz",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.wav.*{cause}"):
            read_audio(tmp_path / f"{name}.wav")


@pytest.mark.parametrize(
    "name", ["a.wav", "é b.flac", "a.ogg", "vorbis.ogg", "a.mp3", "a.webm", "a.caf", "a.sph", "rf64.wav"]
)
def test_a_truncated_file_is_an_error(tmp_path, name):
    content = encode_audio(name)
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_audio(write_file(tmp_path / name, content[: len(content) * 2 // 3]))


@pytest.mark.parametrize("name", ["a.wav", "é b.flac", "a.mp3", "a.webm"])
def test_a_file_that_was_written_to_a_pipe_is_read_whole(tmp_path, name):
    path = write_file(tmp_path / name, encode_audio(name, buffer_type=Pipe))
    assert get_duration(path) == pytest.approx(len(LONG_AUDIO) / SAMPLE_RATE, abs=0.12)


def test_a_variable_bitrate_mp3_without_a_header_is_read_whole(tmp_path):
    for index, segments in enumerate([(LONG_AUDIO, 0 * LONG_AUDIO), (0 * LONG_AUDIO, LONG_AUDIO)]):
        soundfile.write(buffer := io.BytesIO(), np.concatenate(segments), SAMPLE_RATE, format="MP3")
        path = write_file(tmp_path / f"{index}.mp3", buffer.getvalue().replace(b"Xing", b"\0\0\0\0"))
        assert get_duration(path) == pytest.approx(2 * len(LONG_AUDIO) / SAMPLE_RATE, abs=0.2)


@pytest.mark.parametrize("declared_length", [0, 32_000, 0xFFFFFFFF])
def test_a_wav_with_a_wrong_data_length_is_read_whole(tmp_path, declared_length):
    content = encode_audio("a.wav")
    position = content.index(b"data") + 4
    write_file(tmp_path / "a.wav", content[:position] + struct.pack("<I", declared_length) + content[position + 4 :])
    assert len(read_audio(tmp_path / "a.wav")) == len(LONG_AUDIO)
    assert len(read_audio(tmp_path / "a.wav", offset=5)) == len(LONG_AUDIO) - 5 * SAMPLE_RATE


def test_metadata_after_wav_data_is_not_audio(tmp_path):
    path = write_file(tmp_path / "a.wav", encode_audio("a.wav") + b"JUNK" + struct.pack("<I", 5000) + bytes(5000))
    assert len(read_audio(path)) == len(LONG_AUDIO)


def test_concatenated_files_are_read_whole_or_rejected(tmp_path):
    path = write_file(tmp_path / "a.mp3", encode_audio("a.mp3") * 2)
    assert get_duration(path) == pytest.approx(2 * len(LONG_AUDIO) / SAMPLE_RATE, abs=0.2)
    for name in ("a.ogg", "é b.flac"):
        with pytest.raises(InputError, match="concatenating"):
            read_audio(write_file(tmp_path / name, encode_audio(name) * 2))


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_the_duration_limit_applies_with_and_without_a_header(tmp_path, monkeypatch, name):
    monkeypatch.setattr(container, "MAX_SECONDS", 5)
    path = write_file(tmp_path / name, encode_audio(name))
    assert len(read_audio(path, offset=2, duration=4)) == 4 * SAMPLE_RATE
    with pytest.raises(InputError, match="over the limit"):
        read_audio(path)


@pytest.mark.parametrize("compression_level", [0.5, 0.97])
def test_narrowband_opus_has_no_images_above_its_original_bandwidth(tmp_path, compression_level):
    path = tmp_path / "a.ogg"
    soundfile.write(path, resample(LONG_AUDIO, SAMPLE_RATE, 8000), 8000, "OPUS", compression_level=compression_level)
    streamed = np.concatenate(list(read_stream_blocks(Pipe(path.read_bytes()))))
    assert len(read_audio(path)) == pytest.approx(len(LONG_AUDIO), abs=2)
    for audio in (read_audio(path), read_audio(path, offset=2, duration=2), streamed):
        frequencies, powers = welch(audio, SAMPLE_RATE, nperseg=1024)
        assert powers[frequencies > 4300].sum() < 1e-10 * powers.sum()


@pytest.mark.parametrize("name", ["a.wav", "mulaw.WAV", "a.ogg"])
def test_a_pipe_is_decoded_incrementally(tmp_path, name):
    content = encode_audio(name, buffer_type=Pipe)
    blocks = read_stream_blocks(pipe := Pipe(content))
    first_block = next(blocks)
    assert pipe.tell() < len(content)
    expected = read_audio(write_file(tmp_path / name, content))
    np.testing.assert_allclose(np.concatenate([first_block, *blocks]), expected, atol=1e-5)


@pytest.mark.skipif("CAUSALTURN_CASES" not in os.environ, reason="set CAUSALTURN_CASES to the cases directory")
def test_recorded_format_cases_are_read_whole():
    directory = Path(os.environ["CAUSALTURN_CASES"], "formats")
    paths = [path for path in directory.iterdir() if path.suffix != ".yaml" and path.stem != "rate_1hz"]
    assert paths
    with pytest.raises(InputError, match="sample rate of 1 Hz"):
        read_audio(directory / "rate_1hz.wav")
    for path in paths:
        assert 4 <= get_duration(path) <= 4.11, path
