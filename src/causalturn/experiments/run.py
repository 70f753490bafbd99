"""The public interface to a run's stages: synth, audit, train, forecast and eval."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from causalturn.auditing.findings import Audit
from causalturn.core.detector import Detector
from causalturn.evaluation.results import Metrics
from causalturn.experiments import version1
from causalturn.experiments.callbacks import RunCallback
from causalturn.experiments.config import RunConfig
from causalturn.experiments.eval_stage import ADAPTER_GROUP, ADAPTER_PATTERNS, METRICS_RECORD, plan_evaluation, run_eval
from causalturn.experiments.forecast_stage import run_forecast
from causalturn.experiments.hub_files import update_hub_files
from causalturn.experiments.language import resolve_run_config
from causalturn.experiments.pool_stages import run_audit, run_synth
from causalturn.experiments.run_context import RunContext
from causalturn.experiments.run_directory import RunDirectory, Stage
from causalturn.experiments.train_stage import check_start_adapter, run_train
from causalturn.utils import distributed
from causalturn.utils.allocator import retain_freed_memory
from causalturn.utils.output_directory import OutputDirectory

_TRAINING_STAGES: tuple[Stage, ...] = ("synth", "audit", "train", "forecast")


class Run:
    """A run in one directory. Each method locks the directory, skips finished stages and resumes unfinished ones.

    Args:
        config: The result of `load_config`.
        out: The run's directory.
        overwrite: Whether a stage may replace results that it made with other settings or data.
        audio: The directory for synthesized speech, which runs can share. The default is `out`/audio.
        callbacks: They receive the start and end of each stage, and the progress of training.
    """

    def __init__(
        self,
        config: RunConfig,
        out: str | Path,
        overwrite: bool = False,
        audio: Path | None = None,
        callbacks: Sequence[RunCallback] = (),
    ):
        self.config = resolve_run_config(config)
        self.out = Path(out)
        self._overwrite = overwrite
        self._audio_directory = audio or self.out / "audio"
        self._callbacks = () if distributed.get_rank() else tuple(callbacks)
        retain_freed_memory()

    def all(self, detectors: Sequence[Detector] = ()) -> dict[str, Any] | None:
        """Run every stage that the config has data for. Returns the metrics, or None if `eval.sets` is empty."""
        if not self.config.eval.sets:
            self.train()
            return None
        if not (self.config.pool.sources or self.config.forecast.sources):
            return self.evaluate(detectors=detectors)
        with self._open((*_TRAINING_STAGES, "eval")) as context:
            plan = plan_evaluation(self.config, detectors)
            _run_training_stages(context)
            return _run_stage(context, "eval", run_eval, plan).to_dict()

    def synth(self) -> None:
        """Build the pool."""
        with self._open(("synth",)) as context:
            _run_stage(context, "synth", run_synth)

    def audit(self) -> Audit:
        """Build the pool if needed, and audit its labels."""
        with self._open(("synth", "audit")) as context:
            return _run_stage(context, "audit", run_audit, _run_stage(context, "synth", run_synth))

    def train(self) -> None:
        """Build and audit the pool if needed, and train the LoRA and the forecast head that the config has data for."""
        with self._open(_TRAINING_STAGES) as context:
            _run_training_stages(context)

    def evaluate(self, adapter: str | Path | None = None, detectors: Sequence[Detector] = ()) -> dict[str, Any]:
        """Benchmark an adapter against the config's baselines and `detectors`, and return the metrics.

        `adapter` defaults to the run's own, or to the pretrained one if the config has no pool. A policy that is picked
        on dev is stored in the adapter, unless that is the pretrained one or comes from the hub.
        """
        with self._open(("eval",), adapter) as context:
            return _run_stage(context, "eval", run_eval, plan_evaluation(self.config, detectors), adapter).to_dict()

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of the run's metrics.json."""
        return Metrics.read(self.out / METRICS_RECORD).to_dict()

    @contextmanager
    def _open(self, stages: Sequence[Stage], adapter: str | Path | None = None) -> Iterator[RunContext]:
        """Lock the directory, and check that no file of `stages` collides with an input or a user's file."""
        inputs = [*self.config.list_input_paths(self.out), *filter(None, [adapter])]
        with OutputDirectory(self.out, self._overwrite, inputs) as output:
            directory = RunDirectory(output, self.config)
            directory.adopt_records()
            version1.adopt_run(directory, self.config)
            for stage in stages:
                output.check_writable(stage, directory.list_patterns(stage))
            if self.config.forecast.sources:
                output.check_writable(ADAPTER_GROUP, ADAPTER_PATTERNS)
            yield RunContext(self.config, directory, self._audio_directory, self._callbacks)


def _run_stage[Result](
    context: RunContext, stage: Stage, function: Callable[..., Result], *arguments: object
) -> Result:
    """Return `function(context, *arguments)`, which implements `stage`."""
    for callback in context.callbacks:
        callback.on_stage_start(stage)
    result = function(context, *arguments)
    update_hub_files(context.directory)
    for callback in context.callbacks:
        callback.on_stage_end(stage)
    return result


def _run_training_stages(context: RunContext) -> None:
    check_start_adapter(context)
    config = context.config
    if config.pool.sources or not config.forecast.sources:
        pool = _run_stage(context, "synth", run_synth)
        _run_stage(context, "train", run_train, pool, _run_stage(context, "audit", run_audit, pool))
    if config.forecast.sources:
        _run_stage(context, "forecast", run_forecast)
