"""Errors that the user can correct. The command line prints each as one line."""

from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_MIN_SIMILARITY = 0.75
_MIN_PREFIX_LENGTH = 3


class InputError(ValueError):
    """Invalid input. The message names the cause and, if possible, the fix."""


class SetupError(InputError):
    """A missing extra or model. It is not caused by a row of data, so readers do not skip rows for it."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise a `SetupError` that names the package extra that provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        instruction = "follow docs/state.md" if extra == "nemo" else f"run pip install '.[{extra}]'"
        raise SetupError(f"this needs the '{extra}' extra ({error}): {instruction} in a causalturn checkout") from error


def find_near_match(name: str, candidates: Collection[str]) -> str | None:
    """Return the one of `candidates` that `name` most likely misspells or abbreviates, or None."""
    matches = get_close_matches(name, candidates, n=1, cutoff=_MIN_SIMILARITY)
    if len(name.lstrip("-")) >= _MIN_PREFIX_LENGTH:
        matches += (candidate for candidate in candidates if candidate.startswith(name))
    return next(iter(matches), None)


def format_validation_error(error: ValidationError) -> str:
    """Return the first error as "location: message"."""
    details = error.errors(include_input=False)[0]
    location = ".".join(str(part) for part in details["loc"])
    message = "unknown key" if details["type"] == "unexpected_keyword_argument" else details["msg"]
    message = message.removeprefix("Value error, ").replace("a valid tuple", "a list, as in [a, b]")
    return f"{location}: {message}" if location else message
