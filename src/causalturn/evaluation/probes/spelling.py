"""Spelled names and e-mail addresses in synthetic speech, with no profile, the matching one or another person's."""

from collections.abc import Sequence
from dataclasses import dataclass

from causalturn.core.timeline import Timeline
from causalturn.evaluation.measures import Measure, measure_proportion
from causalturn.evaluation.probes.runner import transcribe_recordings
from causalturn.streaming.session_runner import SessionRunner

#: The title of each dictation pattern that is probed.
SPELLING_TITLES = {"name": "Names", "email": "E-mail addresses"}
# A shorter value could occur by chance across token boundaries.
_MIN_LETTERS_ACROSS_TOKENS = 5


@dataclass(frozen=True)
class SpellingCase:
    recording: Timeline
    #: The value to search the transcript for.
    value: str


def probe_spelling(runner: SessionRunner, kind: str, cases: Sequence[SpellingCase], has_profile: bool) -> Measure:
    """Measure how often the spoken value is written exactly, ignoring case. `kind` is a key of `SPELLING_TITLES`."""
    texts = transcribe_recordings(runner, [case.recording for case in cases], SPELLING_TITLES[kind])
    is_exact = [
        case.value.lower() in [token.strip(",.?!") for token in text.lower().split()]
        for case, text in zip(cases, texts, strict=True)
    ]
    key, title = ("with_profile", "the right profile") if has_profile else ("without_profile", "no profile")
    return measure_proportion(
        f"{kind}_{key}", f"{SPELLING_TITLES[kind]} exact with {title} (synthetic)", "higher", is_exact
    )


def probe_intrusion(runner: SessionRunner, cases: Sequence[SpellingCase]) -> Measure:
    """Measure how often a value that is in the profile, but is not spoken, is written."""
    texts = transcribe_recordings(runner, [case.recording for case in cases], "Wrong profiles")
    intrusions = [_contains_value(text, case.value) for case, text in zip(cases, texts, strict=True)]
    return measure_proportion("intrusion", "A wrong profile's value is written (synthetic)", "lower", intrusions)


def _contains_value(text: str, value: str) -> bool:
    """Search for the letters of a name, or of an e-mail address's local part, ignoring separators."""
    letters = _extract_letters(value.partition("@")[0])
    tokens = [text] if len(letters) >= _MIN_LETTERS_ACROSS_TOKENS else text.split()
    return any(letters in _extract_letters(token) for token in tokens)


def _extract_letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))
