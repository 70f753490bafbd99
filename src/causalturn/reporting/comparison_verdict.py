"""A comparison's conclusions. A winner is named only from paired differences whose intervals exclude zero."""

from causalturn.evaluation.paired_difference import MAX_RECORDING_FACTOR, MAX_SEED_COUNT
from causalturn.evaluation.results import MIN_EVIDENCE, Comparison, DifferenceEstimate, PairedDifference
from causalturn.reporting.tables import format_number_cell


def build_comparison_verdict(comparison: Comparison) -> list[tuple[str, str]]:
    """Return pairs of a heading and a conclusion."""
    notes = [
        (name, f"Its figures are those of model.start for {len(seeds)} seeds, whose adapter was worse on dev.")
        for name, result in comparison.compositions.items()
        if (seeds := result.rejected_seeds)
    ]
    if not comparison.differences:
        return [("No ranking", _describe_missing_evidence(comparison)), *notes]
    leader = comparison.differences[0].first
    pairs = [pair for pair in comparison.differences if pair.first == leader]
    headline = (
        ("Winner", f"{leader} has fewer replay errors per turn than every other composition.")
        if comparison.winner
        else ("No winner", f"The fewest replay errors per turn are those of {leader}, but not by a clear difference.")
    )
    return [headline, *((f"{leader} against {pair.second}", _describe_pair(pair)) for pair in pairs), *notes]


def _describe_missing_evidence(comparison: Comparison) -> str:
    if len(comparison.compositions) < 2:
        return "There is only one composition."
    shortfalls = [
        f"{minimum} {name} (it has {count})"
        for name, minimum in MIN_EVIDENCE.items()
        if (count := comparison.evidence[name]) < minimum
    ]
    if not shortfalls:
        return "This record has no paired differences: repeat the command to add them."
    return f"To rank compositions, the comparison needs at least {', '.join(shortfalls)}."


def _describe_pair(pair: PairedDifference) -> str:
    errors, delay = pair.errors_per_turn, pair.mean_delay
    if errors.sign:
        conclusion = "a clear difference"
    elif sample := errors.required_sample:
        conclusion = (
            f"a tie. If that is the true difference, about {sample.seeds} seeds and {sample.recordings} test "
            "recordings are likely to detect it"
        )
    else:
        conclusion = (
            f"a tie. The difference is too small to detect with {MAX_SEED_COUNT} seeds and {MAX_RECORDING_FACTOR} "
            "times the test recordings"
        )
    text = f"{_format_difference(errors)} errors per turn, {conclusion}."
    if delay.sign:
        text += f" {pair.first} is {'slower' if delay.sign > 0 else 'faster'}: {_format_difference(delay)} s."
    return text


def _format_difference(estimate: DifferenceEstimate) -> str:
    return str(format_number_cell(estimate.value, estimate.interval, ".3f", signed=True))
