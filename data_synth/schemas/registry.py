"""The schema registry. Stored names, seed keys and labelers are explicit, so renaming a function changes no pool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from numpy.random import Generator

from causalturn.core.timeline import Timeline
from causalturn.labeling.registry import get_labeler
from causalturn.utils.errors import InputError

if TYPE_CHECKING:
    from data_synth.schemas.inputs import SchemaInputs


class Candidate(NamedTuple):
    """An unlabeled example. Its context is `timeline.context`."""

    timeline: Timeline
    #: The time at which the example's audio ends, in seconds.
    cut: float


#: Returns None if the sampled utterance does not suit the schema. The pool builder then calls it again.
type SchemaFunction = Callable[[SchemaInputs, Generator], Candidate | None]


@dataclass(frozen=True)
class Schema:
    name: str
    seed_key: str
    labeler: str
    sample_candidate: SchemaFunction


_SCHEMAS: dict[str, Schema] = {}


def register_schema[Function: SchemaFunction](
    name: str, *, seed_key: str, labeler: str
) -> Callable[[Function], Function]:
    """Return a decorator that registers a schema function.

    Args:
        name: The key in `pool.shares`, and the value of the pool's `schema` column.
        seed_key: Seeds the generator, together with the run's seed, the split and the example's index. Schemas with
            the same `seed_key` and the same sequence of draws are twins: they sample the same audio and augmentation.
        labeler: The name of a labeler in `causalturn.labeling.registry`.
    """

    def register_function(function: Function) -> Function:
        if name in _SCHEMAS:
            raise ValueError(f"the schema '{name}' is already registered")
        _SCHEMAS[name] = Schema(name, seed_key, get_labeler(labeler).name, function)
        return function

    return register_function


def get_schema(name: str) -> Schema:
    """Return the schema that is registered as `name`, or raise `InputError`."""
    if name not in _SCHEMAS:
        raise InputError(f"unknown schema '{name}': use one of {', '.join(sorted(_SCHEMAS))}")
    return _SCHEMAS[name]
