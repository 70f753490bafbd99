"""An audit as terminal text, and as an HTML section with playable examples."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from causalturn.audio.decoding import read_audio
from causalturn.auditing.findings import Audit, Clip, Coverage, Finding, Learnability
from causalturn.auditing.repair import CHANGES_FILE, LABELS_FILE, Repair
from causalturn.core.samples import Samples
from causalturn.data.pool import read_pool
from causalturn.reporting.html import encode_audio_uri, write_page

_LISTED_CONTRADICTIONS = 3


@dataclass(frozen=True)
class AuditSection:
    """The argument of the `audit_section` template macro."""

    headline: str
    #: Each finding with its examples, and each example with the data URI of its audio.
    findings: list[tuple[Finding, list[tuple[Clip, str]]]]
    notes: list[str]
    contradictions: list[str]


def _format_count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count > 1)}"


def format_audit_headline(audit: Audit) -> str:
    """Return the verdict of `audit` in one line."""
    warnings = _format_count(len(audit.findings) - len(audit.leaks), "warning")
    if audit.verdict == "inconclusive":
        tests = ", ".join(coverage.test for coverage in audit.inconclusive_tests)
        return f"Inconclusive ({tests}), with {warnings}, in {audit.examples} examples."
    return f"{_format_count(len(audit.leaks), 'leak').capitalize()} and {warnings} in {audit.examples} examples."


def format_finding(finding: Finding) -> str:
    """Return the severity, test, count and problem of `finding` in one line."""
    return f"{finding.severity}, {finding.test}: {finding.count} of {finding.out_of} {finding.problem}"


def _format_coverage(coverage: Coverage) -> str:
    suffixes = {
        "judged": "",
        "skipped": "; skipped, too few",
        "inconclusive": f"; inconclusive, it needs {coverage.requirement}",
    }
    return f"{coverage.test} test: judged {coverage.judged} of {coverage.out_of} rows{suffixes[coverage.status]}"


def _format_notes(audit: Audit) -> list[str]:
    notes = [*map(_format_coverage, audit.coverage), *(f"not tested, {reason}" for reason in audit.untested)]
    if probe := audit.learnability:
        notes.append(
            f"learnability probe: predicts {probe.accuracy:.1%} of the labels (majority label "
            f"{probe.majority_accuracy:.1%}, AUC {probe.auc:.2f}), and contradicts {len(probe.contradictions)} rows"
        )
    return notes


def _format_contradictions(learnability: Learnability | None) -> list[str]:
    return [
        f"{row.location}: {'fires' if row.fires else 'holds'}, with probability {row.label_probability:.3f}"
        for row in (learnability.contradictions if learnability else ())
    ]


def format_audit(audit: Audit) -> str:
    """Return the findings, the coverage and the verdict of `audit` as printable text."""
    lines = []
    for finding in audit.findings:
        lines += [format_finding(finding), f"  repair: {finding.repair}"]
        lines += [f"  example: {clip.location}: {clip.text}" for clip in finding.examples]
        lines.append("")
    lines += _format_notes(audit)
    lines += [f"  contradicted: {row}" for row in _format_contradictions(audit.learnability)[:_LISTED_CONTRADICTIONS]]
    lines.append(format_audit_headline(audit))
    return "\n".join("".join(character if character.isprintable() else " " for character in line) for line in lines)


def format_repair(repair: Repair, directory: Path) -> str:
    """Return the change counts and the audit of `repair`, whose files are in `directory`."""
    counts = [f"  {action.replace('_', ' ')}: {count}" for action, count in repair.change_counts.items()]
    return "\n".join(
        [
            f"{repair.input_row_count} rows read, {repair.audit.examples} written to {directory / LABELS_FILE}",
            f"{_format_count(sum(repair.change_counts.values()), 'change')}, listed in {directory / CHANGES_FILE}",
            *counts,
            "",
            format_audit(repair.audit),
        ]
    )


def build_audit_section(audit: Audit, pool_directory: Path) -> AuditSection:
    """Render the examples of `audit`. `pool_directory` is read only for examples that are rows of a pool."""
    load_pool = cache(lambda: read_pool(pool_directory))

    def load_samples(clip: Clip) -> Samples:
        if clip.audio:
            return read_audio(*clip.audio)
        split, index = clip.row or ("train", 0)
        return (load_pool().train if split == "train" else load_pool().holdout)[index].render_audio()

    findings = [
        (finding, [(clip, encode_audio_uri(load_samples(clip))) for clip in finding.examples])
        for finding in audit.findings
    ]
    return AuditSection(
        format_audit_headline(audit), findings, _format_notes(audit), _format_contradictions(audit.learnability)
    )


def write_audit_page(path: Path, audit: Audit, pool_directory: Path) -> None:
    """Write `audit` to `path` as a self-contained HTML page."""
    write_page(
        path, "audit.html", name=Path(audit.name).resolve().name, audit=build_audit_section(audit, pool_directory)
    )
