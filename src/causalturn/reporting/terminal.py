"""Prints tables and the verdict to stdout."""

from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from causalturn.evaluation.results import Metrics
from causalturn.reporting.run_tables import build_main_tables, build_run_level_tables
from causalturn.reporting.system_names import get_display_names, rename_systems
from causalturn.reporting.tables import Table
from causalturn.reporting.verdict import build_verdict
from causalturn.utils import distributed

_REDIRECTED_WIDTH = 240
# In a narrower column, an interval would wrap inside a number.
_MIN_INTERVAL_COLUMN_WIDTH = 20


def print_table(table: Table) -> None:
    """Print `table`. Intervals are omitted if the terminal is too narrow."""
    console = _create_console()
    rich_table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(table.headers):
        rich_table.add_column(header, justify="left" if index < table.label_count else "right", overflow="fold")
    show_intervals = console.width >= _MIN_INTERVAL_COLUMN_WIDTH * len(table.headers)
    for row in table.rows:
        rich_table.add_row(*(Text(str(cell) if show_intervals else cell.value) for cell in row))
    console.print(Text(table.title, "bold"), table.note, rich_table, sep="\n")


def print_report(tables: Iterable[Table], directory: Path, verdict: Iterable[tuple[str, str]] = ()) -> None:
    """Print `tables`, each heading and conclusion of `verdict`, and the URI of the report in `directory`."""
    for table in tables:
        print_table(table)
    console = _create_console()
    for heading, conclusion in verdict:
        console.print(Text(f"{heading}:", "bold"), conclusion, soft_wrap=True)
    console.print(f"\nReport: {(directory / 'report.html').resolve().as_uri()}", soft_wrap=True)


def print_results(metrics: Metrics, directory: Path) -> None:
    """Print the main tables and the verdict of the run in `directory`."""
    metrics = rename_systems(metrics, get_display_names(metrics, directory))
    tables = [table for name in metrics.sets for table in build_main_tables(metrics, name)]
    print_report([*tables, *build_run_level_tables(metrics)], directory, build_verdict(metrics))


def _create_console() -> Console:
    console = Console(quiet=distributed.get_rank() > 0, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_WIDTH
    return console
