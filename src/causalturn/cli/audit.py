"""The commands that test labels: audit, repair and compare."""

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from causalturn.cli.runs import Config, Overrides, Overwrite
from causalturn.labeling.markers import END_MARKER
from causalturn.utils.errors import InputError

_EXIT_STATUS = {"pass": 0, "leak": 1, "inconclusive": 3}

Marker = Annotated[str, typer.Option(help="The text that ends a turn in the transcripts.")]


@contextmanager
def _claim_report(path: Path, overwrite: bool, inputs: list[Path]) -> Iterator[None]:
    from causalturn.utils.output_directory import OutputDirectory

    group, patterns = f"audit-report-{path.name}", [glob.escape(path.name)]
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another --report, or pass --overwrite")
    with OutputDirectory(path.parent, overwrite, [name for name in inputs if name.is_file()]) as output:
        if path.is_file():
            with path.open("rb") as file:
                if b"<title>causalturn audit</title>" in file.read(1024):  # A report from version 0.1.
                    output.adopt(group, patterns)
        with output.claim(group, patterns):
            yield


def audit(
    pool: Annotated[Path, typer.Argument(help="A pool's or a run's directory, or a dataset of labeled clips.")],
    test: Annotated[Path | None, typer.Option(help="An evaluation set to test with it.")] = None,
    marker: Marker = END_MARKER,
    transcriber: Annotated[
        str | None, typer.Option(help="A model, such as openai/whisper-base, to transcribe rows that have no text.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page with playable examples.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that page.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Test labels for leakage. The exit status is 1 for a leak, and 3 if the result is inconclusive."""
    report_claim = _claim_report(report, overwrite, [pool, test or pool]) if report else nullcontext()
    with report_claim, TemporaryDirectory() as audio_directory:
        from causalturn.auditing import audit as auditing
        from causalturn.reporting.audit import format_audit, write_audit_page

        result = auditing.audit(pool, test, marker, transcriber, Path(audio_directory))
        if report:
            write_audit_page(report, result, auditing.find_pool_directory(pool) or pool)
    fields = {"leak": bool(result.leaks), "verdict": result.verdict, **result.model_dump(mode="json")}
    print(json.dumps(fields, indent=1) if as_json else format_audit(result))
    raise typer.Exit(_EXIT_STATUS[result.verdict])


def repair(
    labels: Annotated[Path, typer.Argument(help="A dataset of labeled clips. It is never changed.")],
    out: Annotated[Path, typer.Option(help="The directory for labels.jsonl and the record of changes.")],
    marker: Marker = END_MARKER,
    transcriber: Annotated[str, typer.Option(help="The model that transcribes rows that have no text.")] = (
        "openai/whisper-base"
    ),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier repair in --out.")] = False,
) -> None:
    """Write a causal version of a dataset's labels, and audit it. The exit status is that of the audit."""
    from causalturn.auditing import repair as repairing
    from causalturn.reporting.audit import format_repair

    result = repairing.repair(labels, out, marker, transcriber, overwrite)
    print(format_repair(result, out))
    raise typer.Exit(_EXIT_STATUS[result.audit.verdict])


def compare(
    config: Config,
    out: Annotated[Path, typer.Option(help="The comparison's directory.")],
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="The number of concurrent runs, for a GPU.")] = 1,
) -> None:
    """Train several compositions over several seeds, and report on them together."""
    from causalturn.experiments.config import load_config

    settings = load_config(config, overrides or ())

    from causalturn.evaluation.results import Comparison
    from causalturn.experiments import comparison
    from causalturn.reporting.comparison import build_comparison_tables
    from causalturn.reporting.comparison_verdict import build_comparison_verdict
    from causalturn.reporting.terminal import print_report

    summary = Comparison.model_validate(comparison.compare(settings, out, overwrite, jobs))
    print_report(build_comparison_tables(summary), out, build_comparison_verdict(summary))
