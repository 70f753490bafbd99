"""Model files from the Hugging Face Hub or a local directory."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

from causalturn.utils.cache import get_file_hash
from causalturn.utils.errors import SetupError

_MODEL_FILES = ("*.json", "*.txt", "*.jinja", "*.safetensors")
_REQUIRED_FILES = ("*.safetensors", "config.json")
# Besides the weights, the files that determine a model's output.
_CONFIG_FILES = ("config.json", "generation_config.json", "tokenizer.json")


def resolve_model_directory(name: str, files: Sequence[str] = ()) -> Path:
    """Return the directory of a model, and download it unless a complete local copy exists.

    Args:
        name: A directory, or a model id on the Hub.
        files: Glob patterns of the files to download. By default, the whole model.
    """
    if Path(name).is_dir():
        return Path(name)
    patterns = list(files or _MODEL_FILES)
    try:
        with suppress(LocalEntryNotFoundError):
            directory = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
            if all(any(directory.glob(pattern)) for pattern in files or _REQUIRED_FILES):
                return directory
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (OSError, HFValidationError) as error:
        raise SetupError(
            f"{name} is not a directory and cannot be fetched from huggingface.co ({type(error).__name__}): "
            "check the name and the connection, or download it and give its directory"
        ) from error


def get_model_identity(name: str) -> object:
    """Return a cache key: the id of a Hub model, or the hashes of a directory's files, which a move does not change."""
    if not (weight_paths := sorted(Path(name).glob("*.safetensors"))):
        return name
    config_paths = [Path(name, file) for file in _CONFIG_FILES if Path(name, file).is_file()]
    return [get_file_hash(path) for path in weight_paths + config_paths]


def silence_transformers_logging() -> None:
    """Limit Transformers' output to errors."""
    from transformers import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
