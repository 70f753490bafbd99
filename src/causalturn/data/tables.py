"""Reading of the Parquet files of pools and prepared corpora."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow
from pydantic import ValidationError

from causalturn.utils.errors import InputError, format_validation_error


@contextmanager
def report_damage(path: Path | str) -> Iterator[None]:
    """Convert a Parquet or validation error in the block to an `InputError` that names `path`."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing") from error
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is damaged: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {format_validation_error(error)}") from error
