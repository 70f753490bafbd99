"""Switchboard and CallHome through lhotse: a row for each side of a call, with its utterances as segments."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import soundfile

from causalturn.corpora.inputs import list_visible_files
from causalturn.corpora.manifest import Interval, Manifest, Row
from causalturn.utils.cache import get_file_hash
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_numbered_lines, write_atomically
from causalturn.utils.fingerprints import compute_fingerprint

_CALLHOME_SPLITS = {"train": "train", "dev": "devtest", "test": "evaltest"}
# Switchboard-1 has no official splits. One tenth is dev and one tenth is test.
_SWITCHBOARD_SPLITS = {0: "dev", 1: "test"}
# Its columns are the call number, the side and the speaker id.
_SPEAKER_TABLE = "call_con_tab.csv"
_SWITCHBOARD_MARKUP = (
    (r"\[laughter-(\S+)\]", r"\1"),
    (r"\[(\S+)/\S+\]", r"\1"),  # [as pronounced/as intended]
    (r"\[[^]]*\]|<[^>]*>|[{}]|_1\b", ""),
)
_CALLHOME_MARKUP = (
    (r"\[\[.*?\]\]|\[[^]]*\]|\{[^}]*\}", " "),
    (r"<\S+ ", " "),  # The name of another language.
    (r"[%&*+#@()<>/]|--", ""),
)

type _Markup = Iterable[tuple[str, str]]


def list_input_files(directory: Path) -> list[Path]:
    """Return the audio, the transcripts and the speaker table of Switchboard or CallHome."""
    return [
        path
        for path in list_visible_files(directory)
        if path.name.endswith((".sph", "trans.text", _SPEAKER_TABLE)) or path.match("transcrpt/*/*.txt")
    ]


def read_switchboard(directory: Path, split: str, audio_directory: Path) -> Manifest:
    """Read the calls that have a side in `split`, from LDC97S62 and `swb_ms98_transcriptions` in `directory`.

    The split is by speaker if `call_con_tab.csv` exists, and otherwise by call. Audio is decoded to `audio_directory`.
    """
    from lhotse.recipes.switchboard import prepare_switchboard

    transcripts = _find_directory(directory, "swb_ms98_transcriptions")
    with _configure_lhotse(directory):
        corpus = prepare_switchboard(directory, transcripts, absolute_paths=True)["all"]
    speakers = _read_speaker_table(directory)
    manifest = Manifest(directory / split, word_clock="recording")
    for call, sides in _group_segments(corpus["supervisions"], _SWITCHBOARD_MARKUP).items():
        number, rows = int(call.removeprefix("sw")), []
        for channel, segments in sides.items():
            speaker = speakers.get((number, "AB"[channel]))
            rows.append(row := _create_row(call, channel, segments, speaker))
            if speakers and not speaker:
                raise InputError(f"{_SPEAKER_TABLE} has no speaker for {row.id}")
            bucket = int(compute_fingerprint(speaker), 16) if speaker else number
            manifest.speaker_splits[row.speaker] = _SWITCHBOARD_SPLITS.get(bucket % 10, "train")
        if any(manifest.speaker_splits[row.speaker] == split for row in rows):
            _add_call(manifest, rows, corpus["recordings"][call], audio_directory)
    return manifest


def read_callhome(directory: Path, split: str, audio_directory: Path) -> Manifest:
    """Read `split` from LDC97S42 and LDC97T14 in `directory`, cropped to the transcribed part of each call.

    Audio is decoded to `audio_directory`.
    """
    from lhotse.recipes.callhome_english import prepare_callhome_english

    audio_root = _find_directory(directory, "evltest").parent.parent
    transcript_root = _find_directory(directory, "transcrpt").parent
    with _configure_lhotse(directory):
        splits = prepare_callhome_english(audio_root, transcript_dir=transcript_root, absolute_paths=True)
    corpus = splits[_CALLHOME_SPLITS[split]]
    manifest = Manifest(directory / split, word_clock="recording")
    for call, sides in _group_segments(corpus["supervisions"], _CALLHOME_MARKUP).items():
        start = min(segment.start for segments in sides.values() for segment in segments)
        end = max(segment.end for segments in sides.values() for segment in segments)
        rows = []
        for channel, segments in sides.items():
            shifted = [Interval(start=part.start - start, end=part.end - start, text=part.text) for part in segments]
            # Each person is in one call only, so a side identifies its speaker.
            row = _create_row(call, channel, shifted, f"{call}-{'AB'[channel]}")
            rows.append(row.copy_with(offset=start, duration=end - start))
            manifest.speaker_splits[row.speaker] = split
        _add_call(manifest, rows, corpus["recordings"][call], audio_directory)
    return manifest


def _find_directory(root: Path, name: str) -> Path:
    if path := next(root.rglob(name), None):
        return path
    raise InputError(f"{root} holds no directory called {name}: unpack the corpus's audio and transcripts there")


def _read_speaker_table(directory: Path) -> dict[tuple[int, str], str]:
    path = next(directory.rglob(_SPEAKER_TABLE), None)
    matches = (
        (re.match(r'\s*(\d+),\s*"?([AB])"?,\s*(\d+)', line) for _, line in read_numbered_lines(path)) if path else ()
    )
    return {(int(match[1]), match[2]): f"switchboard-{match[3]}" for match in matches if match}


@contextmanager
def _configure_lhotse(path: Path) -> Iterator[None]:
    """Read uncompressed Sphere files without sph2pipe, and convert lhotse's errors about `path` to `InputError`."""
    from lhotse import audio_backend
    from lhotse.audio.utils import AudioLoadingError

    try:
        with nullcontext() if shutil.which("sph2pipe") else audio_backend("LibsndfileBackend"):
            yield
    except (AssertionError, AudioLoadingError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"lhotse cannot read {path} ({type(error).__name__}: {error!s:.300}). "
            "Compressed Sphere files need `lhotse install-sph2pipe`"
        ) from error


def _group_segments(supervisions: Iterable[Any], markup: _Markup) -> dict[str, dict[int, list[Interval]]]:
    """Return the segments that have words after removing `markup`, by call and channel."""
    calls: dict[str, dict[int, list[Interval]]] = defaultdict(lambda: defaultdict(list))
    for supervision in sorted(supervisions, key=lambda item: (item.recording_id, item.channel, item.start)):
        text = supervision.text
        for pattern, replacement in markup:
            text = re.sub(pattern, replacement, text)
        if any(map(str.isalnum, text)):
            segment = Interval(start=supervision.start, end=supervision.end, text=" ".join(text.split()))
            calls[supervision.recording_id][supervision.channel].append(segment)
    return calls


def _create_row(call: str, channel: int, segments: list[Interval], speaker: str | None) -> Row:
    name = f"{call}-{'AB'[channel]}"
    return Row(
        audio_filepath=call,
        id=name,
        speaker=speaker or name,
        speaker_known=bool(speaker),
        call=call,
        channel=channel,
        segments=segments,
    )


def _add_call(manifest: Manifest, rows: Iterable[Row], recording: Any, audio_directory: Path) -> None:
    """Sphere files are often compressed with Shorten, which only sph2pipe reads, so they are converted to FLAC."""
    sphere_path = Path(recording.sources[0].source)
    path = audio_directory.resolve() / f"{recording.id}-{get_file_hash(sphere_path)}.flac"
    if not path.exists():
        with _configure_lhotse(sphere_path):
            samples = recording.load_audio().T
        with write_atomically(path) as temporary_path:
            soundfile.write(temporary_path, samples, recording.sampling_rate, format="FLAC")
    manifest.rows |= {row.id: row.copy_with(audio_filepath=str(path)) for row in rows}
