"""Each subdirectory of a corpus directory: its inputs among the public downloads, and how it is built."""

import shutil
import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import soundfile

from causalturn.audio.decoding import read_audio
from causalturn.core.samples import SAMPLE_RATE
from recipes.corpus import utterances
from recipes.corpus.manifests import write_manifests


@dataclass(frozen=True)
class Download:
    """A public download: the directory that it unpacks to, and its address."""

    directory: str
    url: str


def _describe_repository(name: str) -> Download:
    return Download(name.split("/")[1], f"https://github.com/{name}")


LIBRISPEECH = Download("LibriSpeech", "https://www.openslr.org/resources/12/test-clean.tar.gz")
SPEECHOCEAN = Download("speechocean762", "https://www.openslr.org/resources/101/speechocean762.tar.gz")
AN4 = Download("an4", "https://dldata-public.s3.us-east-2.amazonaws.com/an4_sphere.tar.gz")
AMI = Download(
    "ami_public_manual_1.6.2", "https://groups.inf.ed.ac.uk/ami/AMICorpusAnnotations/ami_public_manual_1.6.2.zip"
)
FSDD = _describe_repository("Jakobovski/free-spoken-digit-dataset")
PICOVOICE = _describe_repository("Picovoice/speech-to-intent-benchmark")
HARPER_VALLEY = _describe_repository("cricketclub/gridspace-stanford-harper-valley")
PRIMOCK = _describe_repository("babylonhealth/primock57")
SPEECHBRAIN = _describe_repository("speechbrain/speechbrain")
TAU2 = _describe_repository("sierra-research/tau2-bench")

#: A path or a glob pattern inside a download.
type Input = tuple[Download, str]


@dataclass(frozen=True)
class Part:
    """One subdirectory of a corpus directory."""

    inputs: Sequence[Input]
    #: The files whose presence shows that the part is built.
    outputs: Sequence[str]
    #: Fills an empty directory, given the directory of downloads.
    write: Callable[[Path, Path], None]


def _create_speech_part(
    name: str,
    download: Download,
    patterns: Sequence[str],
    splits: Sequence[str] = ("train", "dev", "test"),
    align: bool = True,
) -> Part:
    def write_part(downloads: Path, directory: Path) -> None:
        write_manifests(name, utterances.READERS[name](downloads / download.directory), directory, align)

    return Part([(download, pattern) for pattern in patterns], [f"{split}.jsonl" for split in splits], write_part)


def _create_archive_part(name: str, download: Download, *members: str) -> Part:
    def write_part(downloads: Path, directory: Path) -> None:
        with tarfile.open(directory / name, "w:xz", dereference=True) as archive:
            for member in members:
                archive.add(downloads / download.directory / member, member)

    return Part([(download, member) for member in members], [name], write_part)


def _create_file_part(convert: Callable[[Path, Path], object], inputs: Mapping[str, Input]) -> Part:
    def write_part(downloads: Path, directory: Path) -> None:
        for name, (download, path) in inputs.items():
            convert(downloads / download.directory / path, directory / name)

    return Part(list(inputs.values()), list(inputs), write_part)


def _convert_to_flac(source: Path, target: Path) -> None:
    soundfile.write(target, read_audio(source, channel=0), SAMPLE_RATE)


_CALLS = ("0002f70f7386445b", "29e0a36fb0c6401e")
_CALL_FILES = {f"{call}.json": (HARPER_VALLEY, f"data/transcript/{call}.json") for call in _CALLS} | {
    f"{call}.{side}.wav": (HARPER_VALLEY, f"data/audio/{side}/{call}.wav")
    for call in _CALLS
    for side in ("agent", "caller")
}
_TAU2_NOISES = "data/voice/background_noise_audio_pcm_mono_verified"
_BURSTS = ("car_horn", "dog_bark", "engine_idling", "ringing_phone", "siren")
_NOISE_FILES = {
    **{f"noise{number}.flac": (SPEECHBRAIN, f"tests/samples/noise/noise{number}.wav") for number in range(1, 6)},
    **{f"{name}.flac": (TAU2, f"{_TAU2_NOISES}/bursts/{name}.wav") for name in _BURSTS},
    "people_talking.flac": (TAU2, f"{_TAU2_NOISES}/continuous/people_talking.wav"),
    "kitchen.flac": (PICOVOICE, "data/noise/kitchen.wav"),
}
_ROOM_FILES = {f"rir{number}.flac": (SPEECHBRAIN, f"tests/samples/RIRs/rir{number}.wav") for number in range(1, 5)}
_KALDI_LISTS = [f"{half}/{name}" for half in ("train", "test") for name in ("wav.scp", "text", "spk2age")]
_AN4_LISTS = ("etc/an4_train.transcription", "etc/an4_test.transcription")

# The parts that need alignment come last, so that an error in another part is reported early.
PARTS = {
    "noise": _create_file_part(_convert_to_flac, _NOISE_FILES),
    "rooms": _create_file_part(_convert_to_flac, _ROOM_FILES),
    "calls": _create_file_part(shutil.copyfile, _CALL_FILES),
    "primock57": _create_archive_part("transcripts.tar.xz", PRIMOCK, "transcripts"),
    "ami": _create_archive_part("annotations.tar.xz", AMI, "words", "segments", "corpusResources", "LICENCE.txt"),
    "fsdd": _create_speech_part("fsdd", FSDD, ["recordings/*.wav"], ("train", "test"), align=False),
    "picovoice": _create_speech_part("picovoice", PICOVOICE, ["data/speech/clean/*.wav"], ("test",), align=False),
    "an4": _create_speech_part("an4", AN4, [*_AN4_LISTS, "wav/*/*/*.sph"]),
    "speechocean762": _create_speech_part("speechocean762", SPEECHOCEAN, [*_KALDI_LISTS, "WAVE/*/*.WAV"]),
    "librispeech": _create_speech_part("librispeech", LIBRISPEECH, ["test-clean/*/*/*.trans.txt"]),
}
