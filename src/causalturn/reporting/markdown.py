"""Results as Markdown. It has no audio or transcripts, so it can be shared when the data cannot."""

import re
from collections.abc import Sequence

from causalturn.evaluation.results import Metrics
from causalturn.reporting.run_tables import build_main_tables, build_run_level_tables
from causalturn.reporting.tables import Table
from causalturn.reporting.verdict import build_verdict


def format_tables_markdown(preface: str, tables: Sequence[Table]) -> str:
    """Return a document with `preface` and a section for each of `tables`."""
    return "\n\n".join(["# Results", preface, *(format_table(table, 2) for table in tables)]) + "\n"


def format_results_markdown(metrics: Metrics) -> str:
    """Return a run's verdict and main tables."""
    sections = [
        "# Results",
        format_verdict(build_verdict(metrics)),
        f"Brackets hold 95% bootstrap intervals over recordings. WER normalizer: {metrics.normalizer}. Paired "
        "differences, operating points and other conditions are in report.html and metrics.json.",
    ]
    for name in metrics.sets:
        primary_table, *other_tables = build_main_tables(metrics, name)
        sections += [format_table(primary_table, 2), *(format_table(table, 3) for table in other_tables)]
    sections += [format_table(table, 2) for table in build_run_level_tables(metrics)]
    return "\n\n".join(sections) + "\n"


def format_verdict(verdict: Sequence[tuple[str, str]]) -> str:
    """Return a list with an item for each heading and conclusion of `verdict`."""
    return "\n".join(f"- **{escape_markdown(heading)}.** {escape_markdown(text)}" for heading, text in verdict)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, without markup that starts HTML, a link, code or a table cell."""
    return re.sub(r"([\\|<*`]|\](?=\())", r"\\\1", " ".join(text.split()))


def format_table(table: Table, heading_level: int) -> str:
    """Return a section for `table`. Its note is not escaped."""
    alignments = ["---" if index < table.label_count else "--:" for index in range(len(table.headers))]
    rows = [table.headers, alignments, *([str(cell) for cell in row] for row in table.rows)]
    lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
    return "\n".join([f"{'#' * heading_level} {escape_markdown(table.title)}", "", table.note, "", *lines])
