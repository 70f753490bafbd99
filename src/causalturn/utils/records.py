"""Versioned JSON records that describe stored directories."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from causalturn.utils.errors import InputError, format_validation_error
from causalturn.utils.files import read_text, write_bytes


class Record(BaseModel):
    """A JSON file with a `format` and a `version`. Each subclass has its own version, and rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: The file's `format` is "causalturn-" followed by this.
    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert the `values` of `version` to those of `version + 1`. The default suits added optional keys."""
        return values

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file of any released version, or raise `InputError`."""
        if not path.is_file():
            raise InputError(f"{path.parent} holds no causalturn {cls.KIND}: {path.name} is missing")
        text = read_text(path)
        try:
            values = from_json(text)
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from error
        if not isinstance(values, dict) or values.pop("format", None) != f"causalturn-{cls.KIND}":
            raise InputError(f"{path} does not describe a causalturn {cls.KIND}")
        version = values.pop("version", None)
        if type(version) is not int or not 1 <= version <= cls.VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {cls.VERSION}: upgrade"
            )
        try:
            for previous_version in range(version, cls.VERSION):
                values = cls.migrate(values, previous_version)
            return cls.model_validate(values)
        except KeyError as error:
            raise InputError(f"{path} is damaged: the key {error} is missing") from error
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {format_validation_error(error)}") from error

    def write(self, path: Path) -> None:
        """Write the file atomically, in the current version."""
        values = {"format": f"causalturn-{self.KIND}", "version": self.VERSION, **self.model_dump(mode="json")}
        write_bytes(path, json.dumps(values, indent=1, allow_nan=False).encode() + b"\n")
