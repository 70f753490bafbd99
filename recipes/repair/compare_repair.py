"""Trains on offline labels of real calls and on their repair, and compares the two in replay.

    python recipes/repair/compare_repair.py corpus=DIRECTORY [key=value ...] --out runs/repair

Repeating the command resumes it.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow

from causalturn.auditing.audit import audit_clips
from causalturn.auditing.external_datasets import ObservedClip, read_dataset
from causalturn.auditing.repair import LABELS_FILE, repair
from causalturn.core.timeline import Span, Timeline
from causalturn.core.turns import END_SILENCE_SECONDS, find_silences
from causalturn.data.pool import Example, Pool, PoolRecord, Split, serialize_example
from causalturn.evaluation.results import Comparison
from causalturn.experiments.comparison import create_arm_run, report_comparison
from causalturn.experiments.config import RunConfig, load_config
from causalturn.experiments.run import Run
from causalturn.experiments.run_context import load_sources
from causalturn.experiments.stage_keys import StageKey, build_train_key
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, SENTENCE_PUNCTUATION, strip_markers
from causalturn.models.adapter_record import ADAPTER_RECORD
from causalturn.reporting.comparison import build_comparison_tables
from causalturn.reporting.comparison_verdict import build_comparison_verdict
from causalturn.reporting.terminal import print_report
from causalturn.training.config import TrainingJob
from causalturn.training.trainer import train
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes
from causalturn.utils.fingerprints import compute_file_hash, compute_fingerprint
from causalturn.utils.logging import log_message
from causalturn.utils.output_directory import OutputDirectory

MAX_CLIP_SECONDS = 10
LEADING_SECONDS, MAX_TRAILING_SECONDS = 0.2, 0.1


def cut_offline_clips(recording: Timeline, rng: np.random.Generator) -> Iterator[dict[str, object]]:
    """Yield a row for each stop: its turn so far, cut where the speech ends. It fires if the turn ended there."""
    turn_start = 0.0
    for silence in find_silences(recording):
        words = [word for word in recording.words if turn_start <= word.start < silence.start]
        if silence.ends_turn:
            turn_start = silence.end
        is_stop = silence.ends_turn or silence.lasts_at_least(END_SILENCE_SECONDS)
        if not (is_stop and words and all(word.text for word in words)):
            continue
        end = min(recording.duration, silence.start + rng.uniform(0, MAX_TRAILING_SECONDS))
        (span,) = recording.crop(max(0, words[0].start - LEADING_SECONDS), end).spans
        if span.duration <= MAX_CLIP_SECONDS:
            yield {
                "audio": span.path,
                "channel": span.channel,
                "offset": round(span.offset, 3),
                "duration": round(span.duration, 3),
                "text": " ".join(word.text for word in words) + END_MARKER * silence.ends_turn,
                "speaker": recording.speaker,
            }


def write_labels(config: RunConfig, out: Path) -> dict[str, Path]:
    """Write the offline labels and their repair, unless they exist, and return the path of each."""
    sources_by_split = {"train": config.pool.sources, "dev": config.pool.holdout_sources}
    key = StageKey(config)
    key.add_value("sources", sources_by_split)
    directory = out / "labels" / compute_fingerprint(key.values, str(config.resolve_path("")))
    paths = {name: directory / name / LABELS_FILE for name in ("original", "repaired")}
    if not paths["original"].exists():
        rng = np.random.default_rng(0)
        rows = (
            row | {"split": split}
            for split, sources in sources_by_split.items()
            for recording in load_sources(config, sources, out / "audio")
            for row in cut_offline_clips(recording, rng)
        )
        write_bytes(paths["original"], "".join(f"{json.dumps(row)}\n" for row in rows).encode())
    if not paths["repaired"].with_name("repair.json").exists():
        repair(paths["original"], paths["repaired"].parent, overwrite=True)
    return paths


def build_pool(clips: Sequence[ObservedClip]) -> Pool:
    """Return a pool with the audio and the labels of `clips`. Evaluation rows are its holdout."""
    rows: dict[bool, list[dict[str, object]]] = {False: [], True: []}
    for item in clips:
        clip, duration, fires = item.clip, item.observation.duration, item.observation.fires
        span = Span(str(clip.path), clip.offset, duration, channel=clip.channel)
        text = strip_markers(clip.target).rstrip("".join(SENTENCE_PUNCTUATION))
        target = text[:1].upper() + text[1:] + f".{EAGER_MARKER}{END_MARKER}" * fires
        timeline = Timeline(clip.location, clip.speaker, duration, spans=(span,))
        example = Example("fire" if fires else "hold", timeline, duration, "", target)
        rows[clip.is_evaluation].append(serialize_example(example))
    if not all(rows.values()):
        raise InputError("pool.sources and pool.holdout_sources must each have a transcribed turn")
    record = PoolRecord(seed=0, settings={}, synthetic=False, schemas={}, speakers={}, labelers={}, patterns={})
    return Pool(Split(pyarrow.Table.from_pylist(rows[False])), Split(pyarrow.Table.from_pylist(rows[True])), record)


def train_adapter(config: RunConfig, pool: Pool, labels_hash: str, out: Path) -> Path:
    """Train on `pool`, or resume, and return the adapter's directory. Its name is a hash of the training settings."""
    policy = config.resolve_initial_policy()
    directory = out / "training" / compute_fingerprint(build_train_key(config, labels_hash, policy).values)
    if not (directory / "adapter" / ADAPTER_RECORD).exists():
        train(TrainingJob(config.seed, config.model, config.train, policy), pool, directory, directory / "adapter")
    return directory / "adapter"


def compare_repair(config: RunConfig, out: Path, overwrite: bool) -> Comparison:
    """Train and replay an adapter for each set of labels and each seed, and write the comparison to `out`."""
    runs_by_name: dict[str, list[Run]] = {}
    audits = {}
    with OutputDirectory(out, overwrite, config.list_input_paths(out)) as output:
        for name, path in write_labels(config, out).items():
            clips = read_dataset(path, END_MARKER, out / "audio").clips
            audits[name], pool = audit_clips(str(path), clips), build_pool(clips)
            for seed in config.compare.seeds:
                log_message(f"{name}, seed {seed}: {len(pool.train)} rows of {path}")
                run = create_arm_run(config.copy_with(seed=seed), out, name, overwrite)
                run.evaluate(train_adapter(run.config, pool, compute_file_hash(path), out))
                runs_by_name.setdefault(name, []).append(run)
        return report_comparison(output, config, runs_by_name, audits)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="Settings of config.yaml, as key=value.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--overwrite", action="store_true", help="Replace evaluations that had other settings.")
    arguments = parser.parse_intermixed_args(argv)
    try:
        config = load_config(Path(__file__).with_name("config.yaml"), arguments.overrides)
        comparison = compare_repair(config, arguments.out.resolve(), arguments.overwrite)
    except (InputError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    print_report(build_comparison_tables(comparison), arguments.out, build_comparison_verdict(comparison))


if __name__ == "__main__":
    main()
