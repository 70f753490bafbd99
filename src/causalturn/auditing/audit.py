"""Runs every test on a pool or on an external dataset."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from causalturn.auditing import leakage, shortcuts
from causalturn.auditing.external_datasets import ObservedClip, read_dataset
from causalturn.auditing.findings import Audit, Coverage, Finding, Learnability
from causalturn.auditing.leakage import EXACT_LIMITS, MEASURED_LIMITS, Limits
from causalturn.auditing.learnability import run_learnability_test
from causalturn.auditing.native_datasets import observe_split
from causalturn.auditing.observations import Observation
from causalturn.auditing.oscillation import run_oscillation_test
from causalturn.data.pool import POOL_RECORD, read_pool
from causalturn.labeling.markers import END_MARKER
from causalturn.training.history import HISTORY_FILE, TrainingHistory


def audit(
    path: str | Path,
    test: str | Path | None = None,
    marker: str = END_MARKER,
    transcriber: str | None = None,
    audio_directory: Path | None = None,
) -> Audit:
    """Test end-of-turn labels for leakage and shortcuts.

    Args:
        path: An external dataset, a pool's directory, or a run's directory, whose training history is also tested.
        test: An external evaluation set.
        marker: The text that ends a turn in the transcripts of external datasets.
        transcriber: A model that transcribes the rows of external datasets that have no text.
        audio_directory: Receives the audio that external datasets embed. By default, that audio is not kept.

    Raises:
        InputError: A dataset cannot be read.
    """
    path = Path(path)
    with TemporaryDirectory() as temporary_directory:
        audio_directory = audio_directory or Path(temporary_directory)
        test_clips = read_dataset(Path(test), marker, audio_directory, is_evaluation=True).clips if test else []
        if not (pool_directory := find_pool_directory(path)):
            return audit_clips(str(path), read_dataset(path, marker, audio_directory, transcriber).clips + test_clips)
    pool = read_pool(pool_directory)
    train = observe_split(pool.train, "train", pool.record)
    evaluation = observe_split(pool.holdout, "holdout", pool.record) + [clip.observation for clip in test_clips]
    history_path = path / "training" / HISTORY_FILE
    scores = TrainingHistory.read(history_path).holdout if history_path.exists() else []
    evaluation_limits = MEASURED_LIMITS if test else EXACT_LIMITS
    return _run_tests(str(path), train, evaluation, EXACT_LIMITS, evaluation_limits, run_oscillation_test(scores))


def find_pool_directory(path: Path) -> Path | None:
    """Return the pool's directory if `path` is a pool or a run, and None if it is an external dataset."""
    if (path / POOL_RECORD).is_file():
        return path
    return path / "pool" if (path / "run.json").is_file() or (path / "pool" / POOL_RECORD).is_file() else None


def audit_clips(name: str, clips: Sequence[ObservedClip]) -> Audit:
    """Run every test on `clips`, the training and evaluation rows of the external dataset `name`."""
    train_clips = [item for item in clips if not item.clip.is_evaluation]
    train = [item.observation for item in train_clips]
    evaluation = [item.observation for item in clips if item.clip.is_evaluation]
    probe_results = run_learnability_test(train, [item.features for item in train_clips])
    return _run_tests(name, train, evaluation, MEASURED_LIMITS, MEASURED_LIMITS, probe_results)


def _run_tests(
    name: str,
    train: Sequence[Observation],
    evaluation: Sequence[Observation],
    train_limits: Limits,
    evaluation_limits: Limits,
    other_results: Iterable[Finding | Coverage | Learnability],
) -> Audit:
    results = [
        *leakage.run_prefix_test(train, train_limits),
        *leakage.run_twin_test(train, train_limits),
        *leakage.run_phantom_test(evaluation, evaluation_limits),
        *shortcuts.run_context_test(train),
        *shortcuts.run_overlap_test(train, evaluation),
        *shortcuts.run_timeout_test(train),
        *shortcuts.run_digital_silence_test(train),
        *shortcuts.run_predictability_tests(train),
        *other_results,
    ]
    has_input = {
        "phantom condition and shared speakers: there is no evaluation set (--test)": bool(evaluation),
        "speakers: no row has a `speaker`": any(example.speaker for example in train),
        "sources: no row has a `source`": any(example.source for example in train),
    }
    findings = [result for result in results if isinstance(result, Finding)]
    return Audit(
        name=name,
        examples=len(train) + len(evaluation),
        findings=sorted(findings, key=lambda finding: finding.severity != "leak"),
        untested=[reason for reason, is_present in has_input.items() if not is_present],
        coverage=[result for result in results if isinstance(result, Coverage)],
        learnability=next((result for result in results if isinstance(result, Learnability)), None),
    )
