"""A run's config: a preset or a YAML file, followed by `key=value` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, model_validator

from causalturn.core.policy import Policy
from causalturn.corpora.config import Source
from causalturn.evaluation.config import EvalConfig, LookAhead, ProbeConfig, TurnSet
from causalturn.experiments.presets import list_presets
from causalturn.models.adapter_record import read_policy, resolve_adapter_directory
from causalturn.models.config import ModelConfig
from causalturn.training.config import TrainConfig
from causalturn.utils.errors import InputError
from causalturn.utils.files import read_text
from causalturn.utils.settings import Settings, apply_overrides
from causalturn.utils.yaml_parsing import parse_yaml
from data_synth.config import PoolConfig, SchemaName


class TrainStageConfig(TrainConfig):
    """The trainer's settings, and the probes that select its checkpoint."""

    #: Probes that run with each holdout, on dev data. Their score and the composite weigh equally in checkpoint
    #: selection.
    probes: ProbeConfig | None = None

    @model_validator(mode="after")
    def _check_probe_split(self) -> Self:
        if self.probes and self.probes.split != "dev":
            raise ValueError("probes that select a checkpoint need split: dev")
        return self


class ForecastConfig(Settings):
    """The forecast head. It is fitted on the run's LoRA, or on `model.start` if `pool.sources` is empty."""

    #: Real recordings with turns, such as two-sided calls. They need no transcripts. With none, no head is fitted.
    sources: tuple[Source, ...] = ()
    #: The acoustic conditions of training. Each recording is rendered under one of them, and noise is synthetic.
    conditions: tuple[Literal["clean", "mulaw", "noise20", "noise10", "quiet"], ...] = Field(("clean",), min_length=1)


class StatesConfig(Settings):
    """The settings of `causalturn states`."""

    #: Streaming RNN-Ts by name: a `.nemo` file, a Transformers directory, or the hub id of either.
    models: dict[str, str] = Field(default_factory=dict)
    #: The evaluation sets, by name.
    sets: dict[str, TurnSet] = Field(default_factory=dict)
    #: The chunk lengths to decode with. The choice of k, the curves and the significance tests use the first.
    look_aheads_ms: tuple[LookAhead, ...] = Field((160, 80, 240, 560), min_length=1)
    #: The sources of turn boundaries. The choice of k, the curves and the significance tests use the first.
    turns: tuple[Literal["reference", "silero"], ...] = Field(("reference", "silero"), min_length=1)


class Composition(Settings):
    """One arm of a comparison: a mix of schemas, and other settings."""

    #: The name of its directory and of its rows in the report.
    name: str = Field(pattern=r"^\w[\w +-]*$", max_length=64)
    #: A built-in or earlier composition to inherit from.
    like: str = ""
    #: Schema shares, merged into those of `like`; 0 removes a schema. With neither, `pool.shares` applies.
    shares: dict[SchemaName, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    #: Other settings to override, by dotted key.
    set: dict[str, Any] = Field(default_factory=dict)


def _parse_composition(value: Any) -> Any:
    return value if isinstance(value, str) else Composition.validate_config(value)


class CompareConfig(Settings):
    """The settings of `causalturn compare`."""

    #: Names of built-in compositions, and definitions of new ones.
    compositions: tuple[Annotated[Composition | str, BeforeValidator(_parse_composition)], ...] = Field(
        (), max_length=100
    )
    #: Each composition is trained once per seed.
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field((0, 1, 2), min_length=1, max_length=100)

    @model_validator(mode="after")
    def _check_unique_seeds(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: each must be different")
        return self


class RunConfig(Settings):
    """The top level of a config file."""

    #: The seed of the pool, the adapter's initialization and the batch order.
    seed: int = Field(0, ge=0)
    #: The directory that the paths of sources, noises and impulses are relative to.
    corpus: str = "."
    #: The base model and its adapter.
    model: ModelConfig = ModelConfig()
    #: The training examples.
    pool: PoolConfig = PoolConfig()
    #: The training loop.
    train: TrainStageConfig = TrainStageConfig()
    #: The forecast head.
    forecast: ForecastConfig = ForecastConfig()
    #: The streaming settings. Those that are not set come from the evaluated adapter, or from `model.start`.
    policy: Policy = Policy()
    #: The benchmark.
    eval: EvalConfig = EvalConfig()
    #: The compositions and seeds of `causalturn compare`.
    compare: CompareConfig = CompareConfig()
    #: The models and sets of `causalturn states`.
    states: StatesConfig = StatesConfig()
    #: Whether to train on a pool in which the audit finds a leak.
    study_of_leaks: bool = False

    @model_validator(mode="after")
    def _check_forecast(self) -> Self:
        if not self.forecast.sources:
            if self.pool.sources and self.policy.endpoint_rule == "forecast":
                raise ValueError("policy.endpoint_rule=forecast needs forecast.sources")
        elif not (self.pool.sources or self.model.start):
            raise ValueError("forecast.sources needs an adapter: set model.start, or pool.sources to train one")
        elif not any(turn_set.dev for turn_set in self.eval.sets.values()):
            raise ValueError("forecast.sources needs a set in eval.sets with `dev` sources, to select its threshold")
        return self

    @field_serializer("policy")
    def _serialize_explicit_policy(self, policy: Policy) -> dict[str, Any]:
        return policy.model_dump(mode="json", exclude_unset=True)

    def resolve_path(self, path: str) -> Path:
        """Return the absolute form of `path`, which is relative to `corpus`, or raise if it does not exist."""
        resolved = self._join_corpus(path).resolve()
        if not resolved.exists():
            raise InputError(f"{resolved} does not exist: set corpus=DIRECTORY to the directory that holds {path}")
        return resolved

    def resolve_initial_policy(self) -> Policy:
        """Return the policy of a new LoRA, which has no forecast head: `policy` over that of `model.start`."""
        start = self.model.start
        policy = read_policy(resolve_adapter_directory(start), self.policy) if start else self.policy
        if self.pool.spoken_numbers and "format_numbers" not in self.policy.model_fields_set:
            policy = policy.copy_with(format_numbers=True)
        return policy.restrict_to_language(self.model.language).copy_with(endpoint_rule="marker")

    def inherit_number_style(self) -> Self:
        """Return this config with `pool.spoken_numbers`, if that is unset and `model.start` writes numbers as words."""
        if self.pool.spoken_numbers is not None or not (self.pool.sources and self.model.start):
            return self
        if not read_policy(resolve_adapter_directory(self.model.start)).format_numbers:
            return self
        return self.model_copy(update={"pool": self.pool.copy_with(spoken_numbers=True)})

    def list_input_paths(self, out: Path) -> list[Path]:
        """Return the paths that a run into `out` may read. They need not exist."""
        sources = [*self.pool.sources, *self.pool.holdout_sources, *self.forecast.sources]
        sources += [source for turn_set in self.eval.sets.values() for source in (*turn_set.dev, *turn_set.test)]
        sources += [source for probes in (self.train.probes, self.eval.probes) if probes for source in probes.sources]
        data = [source.path for source in sources if source.path]
        data += [*self.pool.noises, *self.pool.impulses, *self.eval.noises, *self.eval.impulses]
        models = [self.model.base, self.model.start, self.pool.restyle_model, *self.eval.adapters.values()]
        models += [transducer.model for transducer in self.eval.transducers.values()]
        # `corpus` may be `out` itself, since only the paths below it are read.
        corpus = [] if self._join_corpus("").resolve() == out.resolve() else [self._join_corpus("")]
        local_models = [path for name in filter(None, models) if (path := Path(name).expanduser()).exists()]
        return [*corpus, *map(self._join_corpus, data), *local_models]

    def _join_corpus(self, path: str) -> Path:
        if "\0" in self.corpus + path:
            raise InputError(f"the path {self.corpus + '/' + path!r} contains a NUL character")
        return Path(self.corpus).expanduser() / Path(path).expanduser()


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> RunConfig:
    """Load and validate a config.

    Args:
        name: A preset's name, or the path of a YAML file.
        overrides: Strings of the form `dotted.key=value`, with the value in YAML.
    """
    presets = list_presets()
    path = presets.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"'{name}' is neither a file nor a preset ({', '.join(presets)})")
    values = parse_yaml(read_text(path), str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a mapping of settings")
    values = RunConfig.validate_config(values).model_dump(mode="json")
    return RunConfig.validate_config(apply_overrides(values, overrides))
