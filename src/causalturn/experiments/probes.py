"""Runs the probes that a config enables."""

import math
from collections.abc import Container, Iterator
from functools import cached_property
from pathlib import Path

from causalturn.core.timeline import Timeline
from causalturn.evaluation.config import ProbeConfig
from causalturn.evaluation.measures import Measure, compute_selection_score
from causalturn.evaluation.probes.hotwords import probe_hotwords
from causalturn.evaluation.probes.noise import probe_noise
from causalturn.evaluation.probes.numbers import probe_numbers
from causalturn.evaluation.probes.spelling import SPELLING_TITLES, probe_intrusion, probe_spelling
from causalturn.evaluation.probes.transcription import probe_transcription
from causalturn.evaluation.probes.values import probe_values
from causalturn.evaluation.results import ProbeResults
from causalturn.experiments.config import RunConfig
from causalturn.experiments.probe_recordings import (
    add_profiles,
    build_hotword_cases,
    build_noise_clips,
    build_number_recordings,
    lengthen_group_gaps,
    substitute_other_values,
    synthesize_spelling_cases,
)
from causalturn.experiments.sources import load_source
from causalturn.inference.engine import Engine
from causalturn.streaming.session_runner import SessionRunner
from causalturn.utils.errors import InputError
from data_synth.voices import VOICES


class ProbeSuite:
    """The probes of `config`. Synthesized speech is written to `audio_directory`."""

    def __init__(self, run_config: RunConfig, config: ProbeConfig, audio_directory: Path):
        if config.noise_clips and config is run_config.train.probes:
            raise InputError("train.probes.noise_clips would select the checkpoint on eval.noises: remove it")
        if config.noise_clips and not run_config.eval.noises:
            raise InputError("eval.probes.noise_clips needs eval.noises: the paths of noise recordings")
        self._run_config = run_config
        self._config = config
        self._audio_directory = audio_directory

    @property
    def speakers(self) -> set[str]:
        """Every speaker and synthetic voice in the probes, which training must exclude."""
        voices = VOICES[self._config.split] if self._config.spelled or self._config.wrong_profiles else ()
        return {*voices, *(recording.speaker for recordings in self._recordings.values() for recording in recordings)}

    def run_probes(
        self, runner: SessionRunner, base: str | None = None, patterns: Container[str] | None = None
    ) -> ProbeResults:
        """Run the probes through `runner`.

        If `base` names the base model, WER and values are also compared with it. If `patterns` is given, only those
        dictation patterns are probed.
        """
        config, recordings = self._config, self._recordings
        measures: list[Measure] = []
        if config.digits:
            for kind, numbers in build_number_recordings(recordings["digits"], config.numbers).items():
                if patterns is None or kind in patterns:
                    measures += probe_numbers(runner, kind, numbers)
                    if slow_numbers := lengthen_group_gaps(numbers[: config.slow_numbers]):
                        measures += probe_numbers(runner, f"slow_{kind}", slow_numbers)
        if config.values:
            measures += probe_values(runner, recordings["values"], base)
        if config.noise_clips:
            noise_paths = list(map(self._run_config.resolve_path, self._run_config.eval.noises))
            measures += probe_noise(runner, build_noise_clips(noise_paths, config.noise_clips, config.split))
        if config.spelled or config.wrong_profiles:
            measures += self._run_spelling_probes(
                runner, [kind for kind in SPELLING_TITLES if patterns is None or kind in patterns]
            )
        if config.hotwords:
            measures += probe_hotwords(runner, *build_hotword_cases(recordings["hotwords"], config.hotwords_later))
        if config.transcription:
            measures += probe_transcription(runner, recordings["transcription"], base)
        return ProbeResults(split=config.split, measures=measures)

    def score_engine(self, engine: Engine) -> dict[str, float]:
        """Return each measure's value by key, and their selection score as `score`, for checkpoint selection.

        Dictation patterns that the pool does not train are omitted.
        """
        runner = SessionRunner(engine, self._run_config.policy)
        measures = self.run_probes(runner, patterns=self._run_config.pool.all_patterns).measures
        return {"score": compute_selection_score(measures), **{measure.key: measure.value for measure in measures}}

    @cached_property
    def _recordings(self) -> dict[str, list[Timeline]]:
        sources = {
            "digits": self._config.digits and self._config.digits.copy_with(kind="words"),
            "values": self._config.values,
            "hotwords": self._config.hotwords,
            "transcription": self._config.transcription,
        }
        return {
            name: load_source(self._run_config, source, self._audio_directory)
            for name, source in sources.items()
            if source
        }

    def _run_spelling_probes(self, runner: SessionRunner, kinds: list[str]) -> Iterator[Measure]:
        split = self._config.split
        spelled_count, intrusion_count = (
            math.ceil(total / len(SPELLING_TITLES)) for total in (self._config.spelled, self._config.wrong_profiles)
        )
        intrusion_cases = []
        for kind in kinds:
            cases = synthesize_spelling_cases(kind, split, max(spelled_count, intrusion_count), self._audio_directory)
            if spelled_cases := cases[:spelled_count]:
                yield probe_spelling(runner, kind, spelled_cases, has_profile=False)
                yield probe_spelling(runner, kind, add_profiles(spelled_cases, kind, split), has_profile=True)
            intrusion_cases += add_profiles(substitute_other_values(cases[:intrusion_count], kind, split), kind, split)
        if intrusion_cases:
            yield probe_intrusion(runner, intrusion_cases)
