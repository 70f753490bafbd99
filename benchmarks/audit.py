"""Measures the audit on real calls: its detection rate for each kind of injected leak, and its false alarms.

    python benchmarks/audit.py HARPER_VALLEY_DIRECTORY [--split test] [--rows 5000] [--trials 20]

Clips are cut from the callers' recordings without augmentation, and labeled by the causal rule with the learned judge.
The audit gets only their audio and text. Each trial samples a dataset from these clips, with replacement.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from causalturn.audio.rendering import render_timeline
from causalturn.auditing.external_datasets import LabeledClip, observe_clip, set_final_label
from causalturn.auditing.findings import Coverage
from causalturn.auditing.leakage import MEASURED_LIMITS, run_prefix_test, run_twin_test
from causalturn.auditing.observations import Observation
from causalturn.core.samples import seconds_to_samples
from causalturn.core.splicing import split_into_utterances
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from causalturn.labeling.labeler import LabelingRules, generate_label
from causalturn.labeling.learned_judge import load_judge
from causalturn.labeling.markers import has_end_marker

LEAK_FRACTIONS = (0.01, 0.02, 0.05, 0.2)
#: The share of each kind of causal clip in a dataset.
CAUSAL_SHARES = {"with silence": 0.6, "no silence": 0.2, "truncated": 0.2}
LEAK_KINDS = {
    "clip end": "Fires where the speech ends",
    "next speaker": "A silence labeled by who speaks next, against the words",
    "flipped": "A random clip with the opposite label",
    "duplicate": "A copy of a clip in the dataset, with the opposite label",
}
MAX_UTTERANCE_SECONDS = 9.5
TAIL_SECONDS = (0.3, 1.2)

#: The observations of each kind of clip. Each causal clip is paired with its copy that has the opposite label.
type ClipsByKind = dict[str, list[tuple[Observation, Observation]]]


def sample_cuts(utterance: Timeline, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    """Yield the kind and the time of each cut: in every pause, at the end of the speech, and during it."""
    words = utterance.words
    silences = [(word.end, following.start) for word, following in pairwise(words)]
    for start, end in [*silences, (words[-1].end, utterance.duration)]:
        if end - start > TAIL_SECONDS[0]:
            yield "with silence", start + rng.uniform(TAIL_SECONDS[0], min(end - start, TAIL_SECONDS[1]))
    yield "no silence", min(utterance.duration, words[-1].end + rng.uniform(0, 0.1))
    if len(words) >= 4:
        yield "truncated", words[0].start + rng.uniform(0.3, 0.8) * (words[-1].end - words[0].start)


def observe_calls(recordings: Sequence[Timeline]) -> ClipsByKind:
    """Cut, label and observe the clips of `recordings`."""
    rules, rng, clips = LabelingRules(load_judge()), np.random.default_rng(0), defaultdict(list)
    for recording in recordings:
        for utterance in split_into_utterances(recording, MAX_UTTERANCE_SECONDS):
            audio = render_timeline(utterance)
            offset = utterance.spans[0].offset - recording.spans[0].offset
            for kind, cut in sample_cuts(utterance, rng):
                prefix, samples = utterance.until(cut), audio[: seconds_to_samples(cut)]
                clip = LabeledClip(f"{recording.id} at {offset + cut:.2f}", Path(), generate_label(prefix, "", rules))
                fires = has_end_marker(clip.target)
                # If the cut is in the first word of a new turn, the target ends with a marker that is not at the cut.
                if not prefix.text or (fires and not prefix.words[-1].text):
                    continue
                flipped = replace(clip, target=set_final_label(clip.target, not fires))
                pair = observe_clip(clip, samples).observation, observe_clip(flipped, samples).observation
                clips[kind].append(pair)
                is_turn_end = any(abs(offset + prefix.words[-1].end - end) < 0.01 for end in recording.turn_ends or ())
                if kind == "with silence" and is_turn_end != fires:
                    clips["next speaker"].append(pair)
    return clips


def sample_dataset(
    clips: ClipsByKind, row_count: int, leak_kind: str, leak_fraction: float, rng: np.random.Generator
) -> list[Observation]:
    """Sample `row_count` rows, of which `leak_fraction` have a leak of `leak_kind`."""

    def sample_pairs(kind: str, count: float) -> list[tuple[Observation, Observation]]:
        return [clips[kind][index] for index in rng.integers(len(clips[kind]), size=round(count))]

    leak_count = round(leak_fraction * row_count)
    pairs = [
        pair for kind, share in CAUSAL_SHARES.items() for pair in sample_pairs(kind, share * (row_count - leak_count))
    ]
    if leak_kind in ("flipped", "duplicate"):
        leaky_pairs = [pairs[index] for index in rng.integers(len(pairs), size=leak_count)]
    else:
        leaky_pairs = sample_pairs("no silence" if leak_kind == "clip end" else leak_kind, leak_count)
    # Sampling with replacement must not create identical audio with opposite labels, except for "duplicate".
    suffix = "" if leak_kind == "duplicate" else " (leak)"
    leaky_rows = [replace(flipped, audio_hash=flipped.audio_hash + suffix) for _, flipped in leaky_pairs]
    return [replace(causal) for causal, _ in pairs] + leaky_rows


def get_verdict(rows: Sequence[Observation]) -> str:
    """Run the two tests that can report a leak in a dataset with no context and no evaluation set."""
    results = [*run_prefix_test(rows, MEASURED_LIMITS), *run_twin_test(rows, MEASURED_LIMITS)]
    outcomes = {result.status if isinstance(result, Coverage) else result.severity for result in results}
    return next((verdict for verdict in ("leak", "inconclusive") if verdict in outcomes), "pass")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--split", choices=("train", "dev", "test"), default="test")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    source = Source(kind="harper-valley", path=arguments.directory, split=arguments.split, side="caller")
    with TemporaryDirectory() as audio_directory:
        recordings = load_source(RunConfig(), source, Path(audio_directory))
    clips, rng = observe_calls(recordings), np.random.default_rng(0)
    clip_count = sum(len(clips[kind]) for kind in CAUSAL_SHARES)
    print(f"{clip_count} clips of {len(recordings)} calls by {len({call.speaker for call in recordings})} callers\n")

    firing = [causal for kind in CAUSAL_SHARES for causal, _ in clips[kind] if causal.fires]
    premature_count = sum(clip.has_premature_marker for clip in firing)
    print(
        f"Before any injection, {premature_count} of {len(firing)} firing clips have a marker with no silence, ", end=""
    )
    print(f"{sum(clip.fires_at_speech_end for clip in firing)} of them at the end of the speech\n")

    def run_trials(leak_kind: str, leak_fraction: float) -> list[str]:
        datasets = (
            sample_dataset(clips, arguments.rows, leak_kind, leak_fraction, rng) for _ in range(arguments.trials)
        )
        return list(map(get_verdict, datasets))

    verdicts = run_trials("flipped", 0)
    print(f"Clean datasets, of {arguments.trials}: {verdicts.count('leak')} false alarms, ", end="")
    print(f"{verdicts.count('inconclusive')} inconclusive\n")
    print(f"| Leak | {' | '.join(f'{fraction:.0%}' for fraction in LEAK_FRACTIONS)} |\n|---|{'--:|' * 4}")
    for kind, description in LEAK_KINDS.items():
        counts = (str(run_trials(kind, fraction).count("leak")) for fraction in LEAK_FRACTIONS)
        print(f"| {description} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
