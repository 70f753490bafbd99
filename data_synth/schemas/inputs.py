"""What schemas sample from, and the sampling steps that they share."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from causalturn.core.splicing import slice_words
from causalturn.core.timeline import Timeline
from causalturn.core.turns import EAGER_SILENCE_SECONDS, END_SILENCE_SECONDS
from causalturn.corpora.config import Source
from causalturn.labeling.labeler import LabelingRules, generate_label
from causalturn.labeling.markers import has_end_marker
from causalturn.utils.errors import InputError
from data_synth.contexts import HotwordSampler
from data_synth.dictation import WordSplicer
from data_synth.schemas.registry import Candidate

if TYPE_CHECKING:
    from data_synth.config import PoolConfig

#: Each source, with its utterances.
SourceUtterances = Sequence[tuple[Source, Sequence[Timeline]]]

#: Ranges of trailing silence. The eager range stops short of the end marker's, since word times are approximate.
NO_TAIL_SECONDS = (0, 0.1)
EAGER_TAIL_SECONDS = (EAGER_SILENCE_SECONDS, 0.2)
END_TAIL_SECONDS = (END_SILENCE_SECONDS, 1.2)
# A shorter utterance is often cut inside its first word, which gives speech an empty target.
_MIN_TRUNCATED_WORDS = 4


class UtteranceSampler:
    """Samples from those of `sources` whose `dictation` setting equals `dictation`."""

    def __init__(self, sources: SourceUtterances, dictation: bool):
        selected = [(source, utterances) for source, utterances in sources if source.dictation == dictation]
        self._utterances_by_source = [utterances for _, utterances in selected]
        self._source_weights = np.array([source.weight for source, _ in selected])
        self._dictation = dictation
        self.utterances = [utterance for utterances in self._utterances_by_source for utterance in utterances]
        self._utterances_by_speaker = defaultdict(list)
        for utterance in self.utterances:
            self._utterances_by_speaker[utterance.speaker].append(utterance)

    def sample_utterance(self, rng: Generator) -> Timeline:
        """Sample a source by its `weight`, then one of its utterances uniformly."""
        if not self._utterances_by_source:
            raise InputError(
                f"pool.shares needs a source with dictation: {str(self._dictation).lower()}, "
                "for training and for the holdout"
            )
        probabilities = self._source_weights / self._source_weights.sum()
        utterances = self._utterances_by_source[rng.choice(len(probabilities), p=probabilities)]
        return utterances[int(rng.integers(len(utterances)))]

    def sample_next_utterance(self, rng: Generator, speaker: str) -> Timeline:
        """Sample an utterance by `speaker` with probability 0.5, and otherwise any utterance."""
        utterances = self._utterances_by_speaker[speaker]
        return utterances[rng.integers(len(utterances))] if rng.random() < 0.5 else self.sample_utterance(rng)


class SchemaInputs:
    """The utterances and settings of one split of a pool. `split` selects the names in generated values."""

    def __init__(self, sources: SourceUtterances, config: PoolConfig, rules: LabelingRules, split: str):
        self.config = config
        self.rules = rules
        self.split = split
        self._sources = sources
        self.speech = UtteranceSampler(sources, dictation=False)
        self.dictation = UtteranceSampler(sources, dictation=True)

    @cached_property
    def truncatable_speech(self) -> UtteranceSampler:
        """The utterances of at least four words or, if the split has none, those with the most words."""
        max_word_count = max((len(utterance.words) for utterance in self.speech.utterances), default=0)
        min_word_count = min(_MIN_TRUNCATED_WORDS, max_word_count)
        sources = [
            (source, selected)
            for source, utterances in self._sources
            if (selected := [utterance for utterance in utterances if len(utterance.words) >= min_word_count])
        ]
        return UtteranceSampler(sources, dictation=False)

    @cached_property
    def word_splicer(self) -> WordSplicer:
        return WordSplicer(self.dictation.utterances)

    @cached_property
    def hotword_sampler(self) -> HotwordSampler:
        return HotwordSampler(self.speech.utterances)

    def generate_target(self, timeline: Timeline, cut: float) -> str:
        """Return the causal label of `timeline` at `cut`."""
        return generate_label(timeline.until(cut), timeline.context, self.rules)

    def is_complete_turn(self, timeline: Timeline) -> bool:
        """Return whether silence after the last word of `timeline` is labeled with the end marker."""
        return has_end_marker(self.generate_target(timeline, timeline.words[-1].end + END_SILENCE_SECONDS))

    def slice_utterance(self, rng: Generator, utterance: Timeline, start: int = 0, stop: int | None = None) -> Timeline:
        """Slice the words `start:stop` of `utterance`, with random amounts of the recorded silence around them.

        Synthetic noise takes over at a random time in every schema, so the splice position does not predict the label.
        """
        tail_seconds = 0 if self.config.silence == "zeros" else rng.uniform(0.05, 1.5)
        return slice_words(utterance, start, stop or len(utterance.words), rng.uniform(0.05, 0.4), tail_seconds)

    def sample_clip(self, rng: Generator) -> Timeline:
        """Sample an utterance that is not dictation, and apply `slice_utterance` to all of its words."""
        return self.slice_utterance(rng, self.speech.sample_utterance(rng))


def find_pauses(timeline: Timeline, min_seconds: float) -> list[int]:
    """Return the index of each word that follows a gap of at least `min_seconds`."""
    pairs = enumerate(pairwise(timeline.words), 1)
    return [index for index, (previous, word) in pairs if word.start - previous.end >= min_seconds]


def cut_after_speech(timeline: Timeline, silence_seconds: float) -> Candidate:
    """Cut `timeline` at `silence_seconds` after its last word."""
    return Candidate(timeline, timeline.words[-1].end + silence_seconds)


def cut_during_speech(timeline: Timeline, fraction: float) -> Candidate:
    """Cut `timeline` at `fraction` of the interval from its first word's start to its last word's end."""
    onset, offset = timeline.words[0].start, timeline.words[-1].end
    return Candidate(timeline, onset + fraction * (offset - onset))


def sample_tail_seconds(rng: Generator) -> float:
    """Sample a silence that suffices for the end marker. The mode is the minimum, where a live session decodes."""
    return float(rng.triangular(END_SILENCE_SECONDS, *END_TAIL_SECONDS))


def sample_cut(timeline: Timeline, rng: Generator) -> Candidate:
    """Cut `timeline` during speech (12%), after too little silence for an end (12%), or after enough (76%)."""
    quantile = rng.random()
    if quantile < 0.12:
        return cut_during_speech(timeline, rng.uniform(0.3, 0.95))
    silence_seconds = rng.uniform(0, EAGER_TAIL_SECONDS[1]) if quantile < 0.24 else sample_tail_seconds(rng)
    return cut_after_speech(timeline, silence_seconds)
