"""Loading of an RNN-T by its name in a config."""

from pathlib import Path

from causalturn.transducers.base import Transducer
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import get_file_stamp
from causalturn.utils.hub import resolve_model_directory, silence_transformers_logging

_NEMO_PREFIX = "nemo:"


def resolve_transducer_path(name: str) -> Path:
    """Return the `.nemo` file or the Transformers directory that `name` refers to, after downloading it if needed."""
    if name.startswith(_NEMO_PREFIX):
        paths = sorted(resolve_model_directory(name.removeprefix(_NEMO_PREFIX), ("*.nemo",)).glob("*.nemo"))
        if len(paths) != 1:
            raise InputError(f"{name} has {len(paths)} .nemo files: give the path of one")
        return paths[0]
    if not name.lower().endswith(".nemo"):
        return resolve_model_directory(name)
    if not Path(name).is_file():
        raise InputError(f"{name}: no such file")
    return Path(name)


def get_transducer_identity(name: str) -> object:
    """Return a cache key that changes when the weights, the config or the tokenizer of the model `name` do."""
    path = resolve_transducer_path(name)
    files = [path] if path.is_file() else sorted([*path.glob("*.safetensors"), *path.glob("[!.]*.json")])
    return list(map(get_file_stamp, files))


def load_transducer(name: str, look_ahead_ms: int) -> Transducer:
    """Load a streaming RNN-T.

    Args:
        name: A `.nemo` file, `nemo:` followed by the hub id of one, or a Transformers directory or hub id.
        look_ahead_ms: The duration of a chunk, a multiple of 80.
    """
    if (path := resolve_transducer_path(name)).is_file():
        from causalturn.transducers.fastconformer import FastConformer

        return FastConformer(path, look_ahead_ms)
    from causalturn.transducers.nemotron import Nemotron

    silence_transformers_logging()
    return Nemotron(path, look_ahead_ms)
