"""Runs every model, set, source of turns and look-ahead under the four policies, with k selected on dev."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from hashlib import sha256
from itertools import chain
from pathlib import Path

import numpy as np

from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.state_policy import STATE_NAMES, SUBSTANTIAL_TOKENS, StateName
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.evaluation.conditions import Condition
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import compute_source_digest, load_source
from causalturn.experiments.state_study.scores import NORMALIZER_DESCRIPTION, TurnScores, compute_significance
from causalturn.experiments.state_study.turns import Turn, find_reference_turns, find_silero_turns, group_by_call
from causalturn.reporting.state_study import REPORT_FILES, ModelResult, SetResult, StateStudy, write_state_report
from causalturn.transducers.base import Transducer, TransducerState
from causalturn.transducers.conversation import transcribe_turns
from causalturn.transducers.loading import get_transducer_identity, load_transducer
from causalturn.utils import distributed
from causalturn.utils.cache import get_or_compute
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import compute_fingerprint
from causalturn.utils.logging import log_message, track_progress
from causalturn.utils.output_directory import OutputDirectory

_GROUP = "states"
_RECORD = "states.json"
_FILES = (_RECORD, *REPORT_FILES)
# Longer than any left context, so that the state's size is measured with full caches.
_CACHE_FILL_SECONDS = 15

#: A state policy and its k.
type _PolicySetting = tuple[StateName, int]


@dataclass(frozen=True)
class _Channel:
    recording: Timeline
    turns: list[Turn]


def run_state_study(config: RunConfig, out: str | Path, overwrite: bool = False) -> StateStudy:
    """Run the study of `config.states`. Each channel's transcripts are cached, so an interrupted study resumes.

    Args:
        config: The config, whose `corpus` resolves the sources' paths.
        out: The output directory.
        overwrite: Whether to replace results that were computed from other settings, models or sources.
    """
    out, settings = Path(out), config.states
    if not settings.models or not any(turn_set.dev for turn_set in settings.sets.values()):
        raise InputError("states.models and states.sets are needed, with a set that has `dev` sources to select k on")
    sources = [source for turn_set in settings.sets.values() for source in (*turn_set.dev, *turn_set.test)]
    source_paths = [config.resolve_path(source.path) for source in sources if source.path]
    with OutputDirectory(out, overwrite, [*settings.models.values(), *source_paths]) as output:
        fingerprint = compute_fingerprint(
            settings.model_dump(),
            list(map(get_transducer_identity, settings.models.values())),
            [compute_source_digest(config, source) for source in sources],
        )
        previous = StateStudy.read(out / _RECORD) if (out / _RECORD).exists() else None
        if previous:
            output.adopt(_GROUP, _FILES)
        output.check_writable(_GROUP, _FILES)
        if previous and previous.fingerprint != fingerprint:
            output.check_replaceable(_GROUP, "was made with other settings or data")
        models = _evaluate_models(config, out / "audio")
        study = StateStudy(fingerprint=fingerprint, normalizer=NORMALIZER_DESCRIPTION, models=models)
        with output.claim(_GROUP, _FILES):
            distributed.run_on_main_process(partial(write_state_report, out, study))
            distributed.run_on_main_process(partial(study.write, out / _RECORD))
    return study


def _evaluate_models(config: RunConfig, audio_directory: Path) -> dict[str, ModelResult]:
    settings = config.states
    load_recordings = cache(lambda source: load_source(config, source, audio_directory))

    def load_channels(sources: Sequence[Source], turn_source: str) -> list[_Channel]:
        return [channel for source in sources for channel in _segment_recordings(load_recordings(source), turn_source)]

    dev = load_channels([source for turn_set in settings.sets.values() for source in turn_set.dev], settings.turns[0])
    tests: dict[tuple[str, str], list[_Channel]] = {
        (name, turn_source): load_channels(turn_set.test, turn_source)
        for name, turn_set in settings.sets.items()
        for turn_source in settings.turns
    }
    for (name, turn_source), channels in tests.items():
        if not any(turn.words for channel in channels for turn in channel.turns):
            raise InputError(f"states.sets.{name}.test has no {turn_source} turn with a reference word")
    return {name: _evaluate_model(path, settings.look_aheads_ms, dev, tests) for name, path in settings.models.items()}


def _segment_recordings(recordings: Sequence[Timeline], turn_source: str) -> list[_Channel]:
    if turn_source == "reference":
        return [_Channel(recording, find_reference_turns(recording)) for recording in recordings]
    channels: list[_Channel] = []
    for sides in track_progress(group_by_call(recordings), "Finding turns"):
        audios = list(map(Condition("clean").render_stream, sides))
        channels += map(_Channel, sides, find_silero_turns(sides, audios), strict=True)
    return channels


def _evaluate_model(
    path: str, look_aheads_ms: Sequence[int], dev: Sequence[_Channel], tests: Mapping[tuple[str, str], list[_Channel]]
) -> ModelResult:
    """Evaluate the first look-ahead on all `tests`, and the others only with the first source of turns."""
    primary, primary_turn_source = _Transcriber(path, look_aheads_ms[0]), next(iter(tests))[1]
    dev_scores = primary.score_channels(dev, [("rollback", k) for k in SUBSTANTIAL_TOKENS])
    dev_errors = {k: sum(scores.error_counts) for k, scores in zip(SUBSTANTIAL_TOKENS, dev_scores, strict=True)}
    k = min(dev_errors, key=dev_errors.__getitem__)
    rows = []
    for transcriber in chain([primary], map(partial(_Transcriber, path), look_aheads_ms[1:])):
        for (name, turn_source), channels in tests.items():
            if transcriber is primary or turn_source == primary_turn_source:
                log_message(f"{path}, {transcriber.look_ahead_ms} ms: {name}, {turn_source} turns")
                rows.append(_evaluate_set(transcriber, k, name, turn_source, channels))
    full_state, _ = primary.model.hear(TransducerState(), np.zeros(_CACHE_FILL_SECONDS * SAMPLE_RATE, np.float32))
    return ModelResult(k=k, dev_errors=dev_errors, state_bytes=full_state.size, rows=rows)


def _evaluate_set(
    transcriber: _Transcriber, k: int, name: str, turn_source: str, channels: Sequence[_Channel]
) -> SetResult:
    policy_settings = [(policy, k) for policy in STATE_NAMES]
    scores = dict(zip(STATE_NAMES, transcriber.score_channels(channels, policy_settings), strict=True))
    speakers = [channel.recording.speaker for channel in channels for turn in channel.turns if turn.words]
    return SetResult(
        set=name,
        turns=turn_source,
        look_ahead_ms=transcriber.look_ahead_ms,
        synthetic=any(channel.recording.synthetic for channel in channels),
        policies={policy: scores[policy].compute_measures() for policy in STATE_NAMES},
        curves={policy: scores[policy].compute_curves() for policy in STATE_NAMES},
        fresh_against_rollback=compute_significance(scores["fresh"], scores["rollback"], speakers),
    )


class _Transcriber:
    """One model at one look-ahead. The model is loaded only on a cache miss."""

    def __init__(self, path: str, look_ahead_ms: int):
        self.look_ahead_ms = look_ahead_ms
        self._path = path
        self._identity = (get_transducer_identity(path), look_ahead_ms)

    @cached_property
    def model(self) -> Transducer:
        return load_transducer(self._path, self.look_ahead_ms)

    def score_channels(self, channels: Sequence[_Channel], policies: Sequence[_PolicySetting]) -> list[TurnScores]:
        """Return the scores of all turns of `channels` under each of `policies`."""
        transcripts = distributed.map_across_ranks(
            lambda shard: [self._transcribe(channel, policies) for channel in track_progress(shard, "Transcribing")],
            channels,
        )
        turns = [turn for channel in channels for turn in channel.turns]
        return [TurnScores(turns, list(chain(*by_channel))) for by_channel in zip(*transcripts, strict=True)]

    def _transcribe(self, channel: _Channel, policies: Sequence[_PolicySetting]) -> list[list[str]]:
        audio = Condition("clean").render_stream(channel.recording)
        intervals = [(turn.start, turn.end) for turn in channel.turns]

        def compute_transcripts() -> list[list[str]]:
            return [
                list(map(self.model.text, transcribe_turns(self.model, audio, intervals, policy, k)))
                for policy, k in policies
            ]

        key = (self._identity, sha256(audio.data).hexdigest(), intervals, policies)
        return get_or_compute("turns", key, compute_transcripts)
