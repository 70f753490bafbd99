"""Reports show the adapter under its run's name. Stored results keep a fixed name, so that a run can be moved."""

from collections.abc import Mapping
from pathlib import Path

from causalturn.evaluation.results import Metrics, SetResult


def get_display_names(metrics: Metrics, run_directory: Path) -> dict[str, str]:
    """Map every stored system name to its displayed name. Only the adapter and its state variants are renamed."""
    adapter_name, run_name = metrics.adapter.name, run_directory.resolve().name
    systems = list(metrics.compute_ms_per_chunk)
    if run_name != adapter_name and run_name in systems:
        run_name += " (this run)"
    return {
        system: run_name + system.removeprefix(adapter_name) if system.partition(", ")[0] == adapter_name else system
        for system in systems
    }


def rename_systems(metrics: Metrics, names: Mapping[str, str]) -> Metrics:
    """Return a copy of `metrics` in which each system has its name from `names`."""

    def rename_set(result: SetResult) -> SetResult:
        entries = {
            field: [entry.model_copy(update={"system": names[entry.system]}) for entry in getattr(result, field)]
            for field in ("rows", "same_delay", "points")
        }
        curves = {names[system]: curve for system, curve in result.curves.items()}
        return result.model_copy(update={**entries, "curves": curves})

    return metrics.model_copy(
        update={
            "adapter": metrics.adapter.model_copy(update={"name": names[metrics.adapter.name]}),
            "sets": {name: rename_set(result) for name, result in metrics.sets.items()},
            "compute_ms_per_chunk": {names[system]: time for system, time in metrics.compute_ms_per_chunk.items()},
        }
    )
