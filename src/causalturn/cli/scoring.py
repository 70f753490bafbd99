"""The score command."""

from pathlib import Path
from typing import Annotated

import typer

from causalturn.cli.data import OneTurn, WordClock
from causalturn.utils.errors import InputError


def score(
    events: Annotated[Path, typer.Argument(help="JSON lines with file, event and time in seconds.")],
    manifest: Annotated[Path, typer.Argument(help="A manifest with timed words.")],
    against: Annotated[Path | None, typer.Option(help="Another system's events, for paired differences.")] = None,
    dev_events: Annotated[
        Path | None, typer.Option(help="With a `policy` on each event: the same sweep on dev.")
    ] = None,
    dev_manifest: Annotated[Path | None, typer.Option(help="The manifest of --dev-events.")] = None,
    one_turn: OneTurn = False,
    word_clock: WordClock = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score any system's events against timed words."""
    from causalturn.corpora.config import Source
    from causalturn.evaluation.log_scoring import score_log_file, score_sweep_files
    from causalturn.reporting.score_tables import build_log_table, build_points_table
    from causalturn.reporting.terminal import print_table

    source = Source.validate_config({"path": str(manifest), "one_turn": one_turn, "word_clock": word_clock})
    if dev_events and dev_manifest and not against:
        sweep_score = score_sweep_files(events, source, dev_events, source.copy_with(path=str(dev_manifest)))
        json_text, table = sweep_score.model_dump_json(indent=1), build_points_table(sweep_score.points)
    elif dev_events or dev_manifest:
        raise InputError("--dev-events and --dev-manifest must be given together, and without --against")
    else:
        log_score = score_log_file(events, source, against)
        json_text, table = log_score.model_dump_json(indent=1), build_log_table(log_score)
    if as_json:
        print(json_text)
    else:
        print_table(table)
