"""Compares compositions over several seeds. Each is an ordinary run, so finished runs are skipped."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from causalturn.auditing.findings import Audit
from causalturn.core.timeline import Timeline
from causalturn.evaluation.event_logs import read_events
from causalturn.evaluation.results import Comparison, Metrics
from causalturn.evaluation.scorer import Reference, ScoreCounts, score_events
from causalturn.experiments.comparison_summary import RunResult, summarize_runs
from causalturn.experiments.compositions import build_run_configs
from causalturn.experiments.config import RunConfig
from causalturn.experiments.run import Run
from causalturn.experiments.run_context import load_sources
from causalturn.experiments.shared_training import copy_training, find_training_source
from causalturn.experiments.stop_histories import select_decision_history
from causalturn.reporting.comparison import write_comparison
from causalturn.utils import distributed
from causalturn.utils.allocator import retain_freed_memory
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message
from causalturn.utils.output_directory import OutputDirectory

_GROUP = "comparison"
_RECORD = "comparison.json"
_FILES = (_RECORD, "report.html", "results.md")
_AUDIO_DIRECTORY = "audio"

#: A run, and the run whose training it reuses.
type _Task = tuple[Run, Run | None]


def compare(config: RunConfig, out: str | Path, overwrite: bool = False, jobs: int = 1) -> dict[str, Any]:
    """Train and evaluate every composition of `config.compare`, and return the content of comparison.json.

    Args:
        config: The config that all runs share.
        out: The output directory. The runs are in its runs/COMPOSITION/seed-N.
        overwrite: Whether a run may replace results that it made with other settings or data.
        jobs: The number of runs at a time. More than one is faster on a GPU.
    """
    out, configs_by_name = Path(out), build_run_configs(config)
    if not config.eval.sets:
        raise InputError("a comparison needs eval.sets, on which its adapters are replayed")
    if jobs > 1 and distributed.get_world_size() > 1:
        raise InputError("--jobs starts its own processes: use it without `accelerate launch`")
    runs_by_name = {
        name: [create_arm_run(run_config, out, name, overwrite) for run_config in configs]
        for name, configs in configs_by_name.items()
    }
    with OutputDirectory(out, overwrite, config.list_input_paths(out)) as output:
        if (out / _RECORD).exists():
            Comparison.read(out / _RECORD)  # Proves that the files are a comparison's.
            output.adopt(_GROUP, _FILES)
        output.check_writable(_GROUP, _FILES)
        runs = [run for arm_runs in runs_by_name.values() for run in arm_runs]
        tasks = [(run, find_training_source(run, runs)) for run in runs]
        # A run that reuses another's training starts after all those that train.
        _execute_tasks([task for task in tasks if not task[1]], overwrite, jobs)
        _execute_tasks([task for task in tasks if task[1]], overwrite, jobs)
        return report_comparison(output, config, runs_by_name).to_dict()


def create_arm_run(config: RunConfig, out: Path, name: str, overwrite: bool = False) -> Run:
    """Return the run of the arm `name` for `config.seed`, in the comparison's directory `out`."""
    return Run(config, out / "runs" / name / f"seed-{config.seed}", overwrite, out / _AUDIO_DIRECTORY)


def report_comparison(
    output: OutputDirectory,
    config: RunConfig,
    runs_by_name: Mapping[str, Sequence[Run]],
    audits: Mapping[str, Audit] | None = None,
) -> Comparison:
    """Summarize evaluated runs, and write the report and comparison.json to the locked `output`.

    Args:
        output: The comparison's directory.
        config: Gives the test sets and the seeds.
        runs_by_name: Each arm's runs from `create_arm_run`, one for each of `config.compare.seeds`.
        audits: The audit of each arm's labels, for runs that did not train their adapter.
    """
    audio_directory = output.path / _AUDIO_DIRECTORY
    test_sets = {name: load_sources(config, part.test, audio_directory) for name, part in config.eval.sets.items()}

    def get_result(name: str, run: Run) -> RunResult:
        metrics = Metrics.model_validate(run.metrics)
        history = select_decision_history(run.config, run.out, audio_directory, metrics.history)
        audit = audits[name].model_dump(mode="json") if audits else metrics.audit
        return _score_run(run, metrics.model_copy(update={"history": history, "audit": audit}), test_sets)

    results = {name: [get_result(name, run) for run in runs] for name, runs in runs_by_name.items()}
    comparison = summarize_runs(results, config.compare.seeds)
    with output.claim(_GROUP, _FILES):
        distributed.run_on_main_process(partial(write_comparison, output.path, comparison))
        distributed.run_on_main_process(partial(comparison.write, output.path / _RECORD))
    return comparison


def _score_run(run: Run, metrics: Metrics, test_sets: Mapping[str, Sequence[Timeline]]) -> RunResult:
    """Score the run's event logs again, since metrics.json has only the sums over recordings."""
    counts: list[ScoreCounts] = []
    for name, recordings in test_sets.items():
        row = metrics.sets[name].adapter_row
        events = read_events(run.out / "events", name, row.condition, row.system, recordings)
        counts += map(score_events, map(Reference, recordings), events, strict=True)
    return RunResult(metrics, counts)


def _execute_tasks(tasks: Sequence[_Task], overwrite: bool, jobs: int) -> None:
    execute = partial(_execute_task, overwrite=overwrite)
    if jobs == 1:
        list(map(execute, tasks))
        return
    thread_count = max(1, torch.get_num_threads() // jobs)
    with ProcessPoolExecutor(jobs, get_context("spawn"), _initialize_worker, (thread_count,)) as executor:
        list(executor.map(execute, tasks))


def _initialize_worker(thread_count: int) -> None:
    torch.set_num_threads(thread_count)
    retain_freed_memory()


def _execute_task(task: _Task, overwrite: bool) -> None:
    run, training_source = task
    log_message(f"{run.out.parent.name}, seed {run.config.seed}")
    if training_source:
        copy_training(training_source, run, overwrite)
    run.all()
