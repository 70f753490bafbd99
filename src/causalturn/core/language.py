"""Language codes."""

from typing import Annotated

from pydantic import BeforeValidator, Field

ENGLISH = "en"
#: An ISO 639-1 code, or the three letters that a backbone uses for a language without one, such as `yue`. YAML reads
#: Norwegian's `no` as false.
Language = Annotated[
    str, Field(pattern=r"^[a-z]{2,3}$"), BeforeValidator(lambda value: "no" if value is False else value)
]
