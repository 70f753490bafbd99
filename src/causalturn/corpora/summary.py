"""The summary that `prepare` prints: the size of a corpus, and what it is large enough for."""

from collections import Counter
from collections.abc import Sequence

from causalturn.core.timeline import Timeline
from causalturn.core.turns import find_silences
from causalturn.corpora.manifest import Manifest
from causalturn.corpora.splits import assign_splits


def format_summary(
    timelines: Sequence[Timeline], manifest: Manifest, min_dev_pauses: int, min_test_pauses: int
) -> list[str]:
    """Return lines that describe the `timelines` prepared from `manifest`.

    Args:
        timelines: The prepared timelines.
        manifest: The account of unused inputs.
        min_dev_pauses: The number of dev pauses needed to select a policy.
        min_test_pauses: The number of test pauses needed to compare systems.
    """
    silences = list(map(find_silences, timelines))
    pause_counts = [sum(silence.is_pause for silence in group) for group in silences]
    turn_count = sum(silence.ends_turn for group in silences for silence in group)
    minutes = sum(timeline.duration for timeline in timelines) / 60
    calls = {timeline.call for timeline in timelines} - {""}
    speakers = {timeline.speaker for timeline in timelines if timeline.speaker_known}
    excluded_count = sum(map(len, manifest.excluded.values()))
    lines = [
        f"{len(timelines)} timelines, {minutes:.1f} minutes, {len(manifest.skipped)} rows skipped, "
        f"{excluded_count} other inputs excluded",
        f"{len(calls)} calls, {len(speakers)} known speakers, {turn_count} turns, {sum(pause_counts)} pauses",
    ]
    if unknown_count := sum(not timeline.speaker_known for timeline in timelines):
        lines.append(
            f"{unknown_count} timelines have no speaker id, so one person can be in both train and test. "
            "To prevent that, give a `speaker` column."
        )
    for transcriber, count in Counter(timeline.transcriber for timeline in timelines if timeline.transcriber).items():
        lines.append(f"{count} had no transcript: their words are model-labelled, by {transcriber}.")
    if len(sides := sorted({timeline.side for timeline in timelines if timeline.call})) > 1:
        lines.append(f"The calls have the sides {', '.join(sides)}. To learn from callers alone, pass --side.")
    if (splits := assign_splits(timelines)) is None:
        return [*lines, "Too few speakers or calls to split into train, dev and test."]
    for split, purpose, minimum in (
        ("dev", "pick a policy", min_dev_pauses),
        ("test", "compare systems", min_test_pauses),
    ):
        count = sum(count for count, name in zip(pause_counts, splits, strict=True) if name == split)
        verdict = "enough" if count >= minimum else "too few"
        lines.append(f"The {split} split has {count} pauses: {verdict} to {purpose}, which needs {minimum}.")
    return lines
