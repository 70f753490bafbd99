"""An adapter's model card. It has no transcripts, speaker ids or local directories, so it can be published."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData

from causalturn.corpora.config import Source
from causalturn.data.pool import PoolRecord
from causalturn.evaluation.results import Metrics
from causalturn.models.adapter_record import AdapterRecord
from causalturn.models.forecast_head import ForecastRecord
from causalturn.reporting.markdown import escape_markdown, format_table, format_verdict
from causalturn.reporting.run_tables import build_main_tables
from causalturn.reporting.tables import Cell, Table, format_setting
from causalturn.reporting.verdict import build_verdict

_METADATA_METRICS = ("cutoff_rate", "mean_delay", "recall", "wer")
_USAGE = """## Usage

```python
from causalturn import Endpointer

endpointer = Endpointer.from_pretrained("HUB_ID_OR_DIRECTORY")
events = endpointer.transcribe("call.wav")
```"""


@dataclass(frozen=True)
class ModelCard:
    """The content of a model card."""

    name: str
    record: AdapterRecord
    #: The pool of the LoRA; None if the LoRA is a copy of `model.start`.
    pool: PoolRecord | None
    #: Whether the LoRA was initialized from `model.start`.
    is_continued: bool
    forecast: ForecastRecord | None
    #: The evaluation of these weights, if there is one.
    metrics: Metrics | None

    def format_markdown(self) -> str:
        """Return the card, with Hugging Face front matter."""
        base = escape_markdown(self._hub_base or f"the local model {Path(self.record.base).name}")
        settings = self.record.policy.model_dump(mode="json")
        policy_table = Table(
            "Policy",
            "The streaming settings when this card was written. The adapter reads them from `causalturn.json`.",
            ["Setting", "Value"],
            [[Cell(name), Cell(str(value))] for name, value in settings.items()],
        )
        sections = [
            f"---\n{self._build_metadata().to_yaml()}\n---",
            f"# {escape_markdown(self.name)}",
            f"A causalturn adapter for {base}: it transcribes streaming speech and detects the end of each turn.",
            _USAGE,
            "## Results",
            *self._format_results(),
            "## Training data",
            *self._format_training_data(),
            format_table(policy_table, 2),
        ]
        return "\n\n".join(sections) + "\n"

    @property
    def _hub_base(self) -> str | None:
        return None if Path(self.record.base).is_absolute() else self.record.base

    def _build_metadata(self) -> ModelCardData:
        results = [
            EvalResult(
                task_type="automatic-speech-recognition",
                dataset_type="custom",
                dataset_name=name,
                dataset_split="test",
                metric_type=metric,
                metric_value=value,
            )
            for name, result in (self.metrics.sets if self.metrics else {}).items()
            for metric in _METADATA_METRICS
            if (value := getattr(result.adapter_row, metric)) is not None
        ]
        return ModelCardData(
            base_model=self._hub_base,
            base_model_relation=self._hub_base and "adapter",
            language=self.record.language,
            library_name="causalturn",
            pipeline_tag="automatic-speech-recognition",
            tags=["lora", "endpointing", "turn-detection"],
            model_name=self.name if results else None,
            eval_results=results or None,
        )

    def _format_results(self) -> list[str]:
        if not (metrics := self.metrics):
            return ["This adapter has not been evaluated."]
        sections = [format_verdict(build_verdict(metrics)), "Brackets hold 95% bootstrap intervals over recordings."]
        stored_policy = self.record.policy.model_dump()
        if changes := {key: value for key, value in metrics.adapter.policy if value != stored_policy[key]}:
            sections.append(f"Unlike the policy below, the evaluation used {escape_markdown(format_setting(changes))}.")
        return sections + [format_table(build_main_tables(metrics, name)[0], 3) for name in metrics.sets]

    def _format_training_data(self) -> list[str]:
        training, data = self.record.training, self.record.training_data
        if self.pool:
            origin = "continues from an earlier adapter, and " * self.is_continued
        else:
            origin = "is that of the adapter that the run started from. It "
        speech = "includes" if training.synthetic else "has no"
        sections = [
            f"The LoRA {origin}was trained for {training.steps} steps, on {training.audio_seconds / 3600:.3g} h of "
            f"audio with repetitions. Its pool {speech} synthetic speech. Its holdout WER is {training.best.wer:.1%}, "
            f"and its mean decision accuracy over schemas is {training.best.composite:.1%}."
        ]
        if self.forecast:
            sections.append(
                f"The forecast head was fitted on {self.forecast.stops} stops of {self.forecast.recordings} "
                f"recordings. Its cross-validated Brier score is {self.forecast.brier_score:.3f}."
            )
        if data.speakers or data.recordings:
            sections.append(
                f"`causalturn.json` has hashes of {len(data.speakers)} speaker ids and {len(data.recordings)} "
                "recordings from training."
            )
        return sections + [format_table(table, 3) for table in (_build_pool_tables(self.pool) if self.pool else ())]


def _build_pool_tables(pool: PoolRecord) -> Sequence[Table]:
    stored_sources = pool.settings.get("sources")
    sources = map(Source.validate_config, stored_sources if isinstance(stored_sources, list) else ())
    source_rows = [
        [source.kind, Path(source.path).name, source.split or "", str(source.count or "all"), f"{source.weight:g}"]
        for source in sources
    ]
    schema_rows = [[name, pool.labelers.get(name, ""), str(count)] for name, count in pool.schemas["train"].items()]
    return [
        Table(title, note, headers, [list(map(Cell, row)) for row in rows], label_count)
        for title, note, headers, rows, label_count in (
            ("Sources", "The speech of the pool.", ["Kind", "Name", "Split", "Recordings", "Weight"], source_rows, 3),
            ("Examples", "The training split of the pool.", ["Schema", "Labeler", "Examples"], schema_rows, 2),
        )
    ]
