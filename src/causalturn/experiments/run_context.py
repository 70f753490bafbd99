"""What the stages of one command share: the config, the run directory and the evaluation data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.evaluation.benchmark import BenchmarkSet
from causalturn.experiments.callbacks import RunCallback
from causalturn.experiments.config import RunConfig
from causalturn.experiments.probes import ProbeSuite
from causalturn.experiments.run_directory import RunDirectory
from causalturn.experiments.sources import load_source
from causalturn.models.adapter_record import TrainingData, hash_identifier
from causalturn.utils import distributed
from causalturn.utils.errors import InputError


@dataclass
class RunContext:
    """The argument of every stage function. Its properties load data on all ranks, so every rank must read them."""

    config: RunConfig
    directory: RunDirectory
    #: Where sources write the audio that they synthesize or unpack.
    audio_directory: Path
    #: Empty except on the main process.
    callbacks: Sequence[RunCallback] = ()

    @cached_property
    def sets(self) -> dict[str, BenchmarkSet]:
        """The recordings of `eval.sets`."""
        sets = {
            name: BenchmarkSet(self.load_sources(turn_set.dev), self.load_sources(turn_set.test))
            for name, turn_set in self.config.eval.sets.items()
        }
        _check_disjoint(sets)
        return sets

    @cached_property
    def train_probes(self) -> ProbeSuite | None:
        settings = self.config.train.probes
        return ProbeSuite(self.config, settings, self.audio_directory) if settings else None

    @cached_property
    def eval_probes(self) -> ProbeSuite | None:
        settings = self.config.eval.probes
        return ProbeSuite(self.config, settings, self.audio_directory) if settings else None

    @property
    def evaluated_recordings(self) -> list[Timeline]:
        return [recording for part in self.sets.values() for recording in (*part.dev, *part.test)]

    @property
    def probe_speakers(self) -> set[str]:
        suites = filter(None, (self.train_probes, self.eval_probes))
        return {speaker for suite in suites for speaker in suite.speakers}

    def describe_overlap(self, training_data: TrainingData) -> str | None:
        """Describe the evaluated speakers or recordings that are in `training_data`, or return None."""
        trained_speakers, trained_recordings = set(training_data.speakers), set(training_data.recordings)
        speakers = get_known_speakers(self.evaluated_recordings) | self.probe_speakers
        if shared := [speaker for speaker in speakers if hash_identifier(speaker) in trained_speakers]:
            return f"{len(shared)} speakers of eval.sets, such as {min(shared)}"
        copies = [
            recording.id
            for recording in self.evaluated_recordings
            if recording.audio_hash and hash_identifier(recording.audio_hash) in trained_recordings
        ]
        return f"the audio of {len(copies)} recordings of eval.sets, such as {min(copies)}" if copies else None

    def load_sources(self, sources: Sequence[Source]) -> list[Timeline]:
        """Return the recordings of all `sources`, with unique ids."""
        return load_sources(self.config, sources, self.audio_directory)


def load_sources(config: RunConfig, sources: Sequence[Source], audio_directory: Path) -> list[Timeline]:
    """Return the recordings of all `sources`, with unique ids. Every rank must call this."""
    parts = distributed.map_across_ranks(
        lambda shard: [load_source(config, source, audio_directory) for source in shard], sources
    )
    return _make_ids_unique(recording for part in parts for recording in part)


def get_known_speakers(recordings: Iterable[Timeline]) -> set[str]:
    """Return the speaker ids of `recordings`, except those that are only file names."""
    return {recording.speaker for recording in recordings if recording.speaker_known}


def get_audio_hashes(recordings: Iterable[Timeline]) -> set[str]:
    """Return the content hashes of those `recordings` that have one."""
    return {recording.audio_hash for recording in recordings if recording.audio_hash}


def build_training_data(recordings: Sequence[Timeline]) -> TrainingData:
    """Return what an adapter records about training on `recordings`."""
    is_complete = all(recording.speaker_known for recording in recordings)
    return TrainingData.from_identifiers(get_known_speakers(recordings), get_audio_hashes(recordings), is_complete)


def _check_disjoint(sets: dict[str, BenchmarkSet]) -> None:
    """Speaker ids are compared within a set. Audio is compared across sets, since one policy is picked on all."""
    dev_ids = {recording.audio_hash: recording.id for part in sets.values() for recording in part.dev}
    for name, part in sets.items():
        if shared := get_known_speakers(part.dev) & get_known_speakers(part.test):
            raise InputError(f"dev and test of the set '{name}' share {len(shared)} speakers, such as {min(shared)}")
        if copies := [recording for recording in part.test if recording.audio_hash and recording.audio_hash in dev_ids]:
            raise InputError(
                f"{len(copies)} test recordings of the set '{name}' have the same audio as a dev recording, "
                f"such as {copies[0].id} and {dev_ids[copies[0].audio_hash]}: remove one of each pair"
            )


def _make_ids_unique(recordings: Iterable[Timeline]) -> list[Timeline]:
    """Event logs refer to recordings by id, so a repeated id gets a numeric suffix."""
    counts: Counter[str] = Counter()
    renamed = []
    for recording in recordings:
        counts[recording.id] += 1
        count = counts[recording.id]
        renamed.append(replace(recording, id=f"{recording.id}~{count}") if count > 1 else recording)
    return renamed
