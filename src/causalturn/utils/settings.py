"""The base class of config models, and command-line overrides."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from causalturn.utils.errors import InputError, find_near_match, format_validation_error
from causalturn.utils.yaml_parsing import parse_yaml


class Settings(BaseModel):
    """A frozen config section that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                match = find_near_match(str(key).lower(), cls.model_fields)
                hint = f"did you mean '{match}'?" if match else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key '{key}'; {hint}")
        return {} if values is None else values  # a section whose lines are all commented out

    @classmethod
    def validate_config(cls, values: Any) -> Self:
        """Validate `values`, or raise `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from error

    def copy_with(self, **changes: Any) -> Self:
        """Return a validated copy with the fields in `changes` replaced."""
        return self.validate_config({**self.model_dump(), **changes})


Proportion = Annotated[float, Field(ge=0, le=1)]


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return a copy of `values` with `overrides` applied. Each is `dotted.key=value`, with a YAML value."""
    values = deepcopy(values)
    for override in overrides:
        _apply_override(values, override)
    return values


def _apply_override(values: Any, override: str) -> None:
    key, separator, text = override.partition("=")
    if not separator:
        raise InputError(f"'{override}' is not an override: write key=value")
    *parent_keys, leaf_key = (int(part) if part.isdecimal() else part for part in key.split("."))
    try:
        for part in parent_keys:
            values = values.setdefault(part, {}) if isinstance(values, dict) else values[part]
        # A string stays a string, even if the new value is 2024 or `no`.
        is_string = isinstance(values, dict) and isinstance(values.get(leaf_key), str) and text != "null"
        values[leaf_key] = text if is_string else parse_yaml(text, override)
    except (TypeError, IndexError) as error:
        raise InputError(f"'{key}' names no setting") from error
