"""Context prompts: caller profiles and hotword lists that match a recording or conflict with it."""

from collections import Counter
from collections.abc import Sequence

from numpy.random import Generator

from causalturn.core.text import normalize_word
from causalturn.core.timeline import Timeline
from causalturn.labeling.dictation.parsing import find_dictation
from causalturn.labeling.dictation.patterns import Pattern, load_builtin_patterns
from causalturn.labeling.markers import strip_markers
from data_synth.dictation import sample_value

_MAX_RARE_WORD_COUNT = 2
_MIN_RARE_WORD_LENGTH = 5
_MAX_VALUE_ATTEMPTS = 20
_EXTRA_FIELD_PROBABILITY = 0.7


def format_dictated_value(words: Sequence[str], pattern: Pattern) -> str:
    """Return the complete value of `pattern` that normalized `words` end with, in profile form, or an empty string."""
    matches = find_dictation(words, "", [pattern.model_copy(update={"unannounced": True})])
    if not matches or not matches[-1].is_complete or matches[-1].end != len(words):
        return ""
    value = strip_markers(matches[-1].text)
    return value.title() if value.isalpha() else value


def sample_other_value(pattern: Pattern, rng: Generator, split: str, unlike: str = "") -> str:
    """Sample a value of `pattern` that does not occur in `unlike`, or an empty string if the pattern has too few."""
    for _ in range(_MAX_VALUE_ATTEMPTS):
        words = [word.lower() for group in sample_value(pattern, rng, split) for word in group]
        value = format_dictated_value(words, pattern)
        if value.lower().partition("@")[0] not in unlike.lower():
            return value
    return ""


def build_profile(pattern: Pattern, value: str, rng: Generator, split: str) -> str:
    """Build a profile with `value` in the field of `pattern`, among random other fields that are never spoken."""
    fields = [
        f"{other.profile_field}: {sample_other_value(other, rng, split, value)}."
        for other in load_builtin_patterns().values()
        if other.profile_field not in ("", pattern.profile_field) and rng.random() < _EXTRA_FIELD_PROBABILITY
    ]
    fields.insert(int(rng.integers(len(fields) + 1)), f"{pattern.profile_field}: {value}.")
    return " ".join(fields)


class HotwordSampler:
    """Selects hotwords from the recordings' `hotwords` if any has them, and otherwise from their rare words."""

    def __init__(self, recordings: Sequence[Timeline]):
        counts = Counter(word.normalized_text for recording in recordings for word in recording.words)
        self._rare_words = {
            word
            for word, count in counts.items()
            if count <= _MAX_RARE_WORD_COUNT and len(word) >= _MIN_RARE_WORD_LENGTH
        }
        self._has_hotword_lists = any(recording.hotwords for recording in recordings)
        self._vocabulary = sorted({word for recording in recordings for word in self.get_spoken_hotwords(recording)})

    def get_spoken_hotwords(self, recording: Timeline) -> list[str]:
        """Return the hotwords that occur in the transcript of `recording`."""
        spellings = {word.normalized_text: word.text.strip(',.?!;:"') for word in recording.words}
        if self._has_hotword_lists:
            return [word for word in recording.hotwords if normalize_word(word) in spellings]
        return [spelling for word, spelling in spellings.items() if word in self._rare_words]

    def sample_distractors(self, recording: Timeline, count: int, rng: Generator) -> list[str]:
        """Sample up to `count` hotwords that do not occur in `recording`, starting with those listed for it."""
        spoken_words = {word.normalized_text for word in recording.words}
        indices = rng.integers(len(self._vocabulary), size=2 * count) if self._vocabulary else ()
        candidates = [*rng.permutation(recording.hotwords).tolist(), *(self._vocabulary[index] for index in indices)]
        return [word for word in dict.fromkeys(candidates) if normalize_word(word) not in spoken_words][: max(count, 0)]


def build_hotword_context(words: Sequence[str], rng: Generator) -> str:
    """Join `words` with commas, in random order."""
    return ", ".join(words[index] for index in rng.permutation(len(words)))
