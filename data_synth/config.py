"""The `pool` config section."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.labeling.dictation.patterns import Pattern, load_builtin_patterns, select_patterns
from causalturn.utils.settings import Proportion, Settings
from data_synth.schemas.registry import get_schema

#: The stored name of a registered schema.
SchemaName = Annotated[str, AfterValidator(lambda name: get_schema(name).name)]

PAPER_SHARES: dict[SchemaName, float] = {
    "complete": 21,
    "no_tail": 12,
    "truncated": 17,
    "two_turns": 21,
    "pause": 12,
    "long_tail": 4,
    "silence": 7,
    "leading_silence": 6,
}


def get_source_name(source: Source) -> str:
    """Return the name of `source` in a pool's rows and in `pool.source_weights`."""
    return source.path or source.kind


class PoolConfig(Settings):
    """The sources, schemas, labeling rules and augmentation of the training pool."""

    #: The recordings that training examples are sampled from.
    sources: tuple[Source, ...] = ()
    #: The recordings for the holdout. If empty, a tenth of the speakers of `sources` is held out.
    holdout_sources: tuple[Source, ...] = ()
    #: The number of training examples.
    size: int = Field(12_000, ge=8, le=2_000_000)
    #: The number of holdout examples, divided equally among the schemas in use.
    holdout_size: int = Field(160, ge=8, le=100_000)
    #: The maximum duration of an example, in seconds.
    max_seconds: float = Field(12, ge=6, le=25)
    #: The relative weight of each schema, by name.
    shares: dict[SchemaName, Annotated[float, Field(ge=0)]] = PAPER_SHARES | {"eager": 5}
    #: For a schema, the sampling weights that replace those of sources, by the source's `path` (or `kind`).
    source_weights: dict[SchemaName, dict[str, Annotated[float, Field(ge=0)]]] = Field(default_factory=dict)
    #: The fraction of utterances from two-sided calls whose context is the other side's previous turn.
    previous_turn_share: Proportion = 0
    #: The completeness judge. With `none`, any whole word completes a turn. The others are for English only.
    judge: Literal["learned", "word-list", "paper-word-list", "none"] = "learned"
    #: Whether the eager marker is labeled after 0.15 s of silence, or only together with the end marker.
    eager: bool = True
    #: The names of the built-in dictation patterns to use. If null, all are used.
    builtin_patterns: tuple[str, ...] | None = None
    #: Additional dictation patterns, by name. A pattern replaces the built-in pattern of the same name.
    patterns: dict[str, Pattern] = Field(default_factory=dict)
    #: Whether targets keep the spoken words of numbers, which `policy.format_numbers` then formats. Otherwise, every
    #: dictated value has its written form. By default, they do if `model.start` has `format_numbers`.
    spoken_numbers: bool | None = None
    #: The fraction of the examples that end in a silence whose cut moves to where the forecast rule decodes.
    forecast_cut_share: Proportion = 0
    #: The fraction of `pause` examples that are cut inside the pause.
    cut_in_pause: Proportion = 0.5
    #: How silence is rendered: as the recording's noise floor, or as digital zeros.
    silence: Literal["room", "zeros"] = "room"
    #: Whether transcripts without casing or punctuation get those of the base model.
    restyle: bool = True
    #: A faster model to take casing and punctuation from. By default, the base model.
    restyle_model: str | None = None
    #: Noise recordings for augmentation. If empty, only synthetic noise is used.
    noises: tuple[str, ...] = ()
    #: Room impulse responses for augmentation.
    impulses: tuple[str, ...] = ()
    #: The fraction of examples that pass through an 8 kHz mu-law channel.
    telephone_share: Proportion = 0.33
    #: The fraction of examples whose channel replaces silence with digital zeros.
    squelch_share: Proportion = 0

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        if not any(self.shares.values()):
            raise ValueError("shares: at least one schema needs a share above 0")
        source_names = {get_source_name(source) for source in self.sources + self.holdout_sources}
        if unknown := set().union(*self.source_weights.values()) - source_names:
            raise ValueError(f"source_weights: '{min(unknown)}' is not the path or kind of a source of the pool")
        if unknown := set(self.builtin_patterns or ()) - set(load_builtin_patterns()):
            raise ValueError(f"builtin_patterns: '{min(unknown)}' is not one of {', '.join(load_builtin_patterns())}")
        return self

    @property
    def all_patterns(self) -> dict[str, Pattern]:
        """The patterns in effect, in order of precedence: `patterns`, then the selected built-in patterns."""
        return select_patterns(self.patterns, self.builtin_patterns)


@dataclass(frozen=True)
class PoolJob:
    """Everything that the pool builder reads from a run's config."""

    seed: int
    pool: PoolConfig
    #: The model whose casing and punctuation `pool.restyle` applies.
    base_model: str
    load_source: Callable[[Source], list[Timeline]]
    #: Resolves a path of `pool.noises` or `pool.impulses`.
    resolve_path: Callable[[str], Path]
