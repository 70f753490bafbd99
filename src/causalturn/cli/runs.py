"""The commands demo, run, synth, train, eval, states, presets and restore-policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from causalturn.core.detector import Detector
    from causalturn.experiments.run import Run

Config = Annotated[str, typer.Argument(help="A YAML file, or a preset that `causalturn presets` lists.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="Settings to change, as key=value.", metavar="[KEY=VALUE]...")
]
Out = Annotated[Path, typer.Option(help="The run's directory.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace this command's results if they were made with other settings.")
]
Detectors = Annotated[list[Path] | None, typer.Option("--detector", help="A Python file with a Detector to compare.")]


def _create_run(config: str, overrides: list[str] | None, out: Path, overwrite: bool) -> Run:
    from causalturn.experiments.config import load_config

    settings = load_config(config, overrides or ())  # Before the slow imports, so that a typo is reported at once.
    from causalturn.experiments.run import Run

    return Run(settings, out, overwrite)


def _load_detectors(paths: list[Path] | None) -> list[Detector]:
    from causalturn.evaluation.baselines.registry import load_detectors_from_file

    return [detector for path in paths or () for detector in load_detectors_from_file(path)]


def _print_metrics(metrics: dict[str, Any], out: Path) -> None:
    from causalturn.evaluation.results import Metrics
    from causalturn.reporting.terminal import print_results

    print_results(Metrics.model_validate(metrics), out)


def print_demo(
    adapter: Annotated[str | None, typer.Option(help="An adapter other than the pretrained one.")] = None,
) -> None:
    """Stream one synthetic turn with a pause, and show where the adapter ends it."""
    from causalturn.experiments.demo import run_demo

    print(*run_demo(adapter), sep="\n")


def run_stages(
    config: Config,
    out: Out,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    detector: Detectors = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the stages, their data and their time.")
    ] = False,
) -> None:
    """Build and audit a pool, train an adapter and benchmark it. Finished stages are skipped."""
    if dry_run:
        from causalturn.experiments.config import load_config
        from causalturn.experiments.dry_run import build_plan_table, plan_run
        from causalturn.reporting.terminal import print_table

        print_table(build_plan_table(plan_run(load_config(config, overrides or ()), out)))
    elif metrics := _create_run(config, overrides, out, overwrite).all(_load_detectors(detector)):
        _print_metrics(metrics, out)


def synthesize_pool(config: Config, out: Out, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Build the pool of labeled examples."""
    _create_run(config, overrides, out, overwrite).synth()


def train_adapter(config: Config, out: Out, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Train the adapter, or resume its training."""
    _create_run(config, overrides, out, overwrite).train()


def evaluate_adapter(
    config: Config,
    out: Out,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    detector: Detectors = None,
    adapter: Annotated[
        str | None, typer.Option(help="An adapter other than the run's own: a directory or hub id.")
    ] = None,
) -> None:
    """Pick the adapter's policy on dev, store it, and benchmark it on test."""
    run = _create_run(config, overrides, out, overwrite)
    _print_metrics(run.evaluate(adapter, _load_detectors(detector)), out)


def compare_states(config: Config, out: Out, overrides: Overrides = None, overwrite: Overwrite = False) -> None:
    """Compare fresh start, continuous, carry-over and rollback on streaming RNN-Ts."""
    from causalturn.experiments.config import load_config

    settings = load_config(config, overrides or ())
    from causalturn.experiments.state_study.study import run_state_study
    from causalturn.reporting.state_study import build_state_tables
    from causalturn.reporting.terminal import print_report

    print_report(build_state_tables(run_state_study(settings, out, overwrite)), out)


def print_presets(name: Annotated[str | None, typer.Argument(help="A preset to print as YAML.")] = None) -> None:
    """List the presets, or print one to start a config file from."""
    from causalturn.experiments.presets import list_presets, read_preset_summary
    from causalturn.utils.errors import InputError

    presets = list_presets()
    if name is None:
        width = max(map(len, presets))
        print(*(f"{preset:{width}}  {read_preset_summary(path)}" for preset, path in presets.items()), sep="\n")
    elif name in presets:
        print(presets[name].read_text(encoding="utf-8"), end="")
    else:
        raise InputError(f"'{name}' is not a preset ({', '.join(presets)})")


def restore_adapter_policy(adapter: Annotated[Path, typer.Option(help="The adapter's directory.")]) -> None:
    """Restore the policy that an adapter had before it was last replaced."""
    from causalturn.models.adapter_record import restore_policy

    print(restore_policy(adapter).model_dump_json())
