"""A Kaldi data directory. Commands in `wav.scp` are never run."""

from pathlib import Path

from causalturn.corpora.inputs import SourcePath
from causalturn.corpora.manifest import Manifest, Row
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_numbered_lines

_TABLE_NAMES = ("wav.scp", "text", "utt2spk", "segments", "reco2file_and_channel")


def read_kaldi_table(path: Path) -> dict[str, str]:
    """Map the first field of each line to the rest of the line. A missing file is an empty table."""
    lines = (line.split(maxsplit=1) for _, line in read_numbered_lines(path)) if path.is_file() else ()
    return {key: "".join(rest).strip() for key, *rest in lines}


def read_kaldi(source: SourcePath) -> Manifest | None:
    """Read a directory that has a `wav.scp`."""
    paths = [source.path / name for name in _TABLE_NAMES]
    if not paths[0].is_file():
        return None
    audio_paths, texts, speakers, segments, sides = map(read_kaldi_table, paths)
    manifest = Manifest(paths[0], annotation_files=list(filter(Path.is_file, paths)), is_untranscribed=not texts)
    used_recordings = set()
    for name in segments or audio_paths:
        with manifest.skip_on_error(name):
            recording, *times = segments.get(name, name).split() or [""]
            used_recordings.add(recording)
            if recording not in audio_paths:
                raise InputError(f"its recording '{recording}' is not in wav.scp")
            if audio_paths[recording].endswith("|"):
                raise InputError("its entry in wav.scp is a command: save the audio and give its path")
            values = dict(zip(("offset", "end", "channel"), times, strict=False))
            if values.get("end") == "-1":
                del values["end"]
            values |= dict(zip(("call", "side"), sides.get(recording, "").split(), strict=False))
            values |= {"id": name, "text": texts.get(name, ""), "speaker": speakers.get(name, "")}
            values["audio_filepath"] = _locate_audio(source.path, audio_paths[recording])
            manifest.rows[name] = Row.model_validate(values)
    for name in sorted(audio_paths.keys() - used_recordings):
        manifest.excluded["in wav.scp but not in segments"].append(name)
    for name in sorted(texts.keys() - (segments or audio_paths).keys()):
        manifest.excluded["in text but without audio"].append(name)
    return manifest


def _locate_audio(directory: Path, stated_path: str) -> str:
    """A recipe's paths are relative to the recipe's directory, which is one or two levels above its data."""
    paths = (base / stated_path for base in (directory.resolve(), *directory.resolve().parents[:2]))
    return next((str(path) for path in paths if path.is_file()), stated_path)
