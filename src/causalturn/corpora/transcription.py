"""Model-labelled words and times for a recording that has no transcript."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import batched

from causalturn.core.samples import Samples
from causalturn.core.timeline import Word
from causalturn.corpora.alignment import align_words
from causalturn.corpora.word_times import split_spoken_tokens
from causalturn.inference.engine import DecodeRequest
from causalturn.inference.greedy_search import decode_greedy
from causalturn.models.backbone import Backbone
from causalturn.models.loading import load_backbone
from causalturn.models.packed_linear import pack_for_inference
from causalturn.models.whisper import Whisper
from causalturn.utils.errors import InputError, SetupError

_SEGMENT_GAP_SECONDS = 2.0
_MAX_SEGMENT_SECONDS = 20.0
_MARGIN_SECONDS = 0.2
_BATCH_SIZE = 8
# A speech run this long that no word covers, such as a filler, is kept as untranscribed speech.
_MIN_UNTRANSCRIBED_SECONDS = 0.3
# A short-window transcript is accepted at this mean token probability, if at most this much speech follows it.
_MIN_CONFIDENCE, _MAX_REMAINING_SECONDS = 0.75, 0.4
# Whisper also writes sound events as subtitles do, in parentheses or asterisks.
_SOUND_TAG = re.compile(r"\([^)]*\)|\*[^*]*\*")

#: Returns the samples between two times.
type AudioReader = Callable[[float, float], Samples]
#: Consecutive speech runs that are decoded together.
type _Segment = tuple[Word, ...]


@lru_cache(1)
def _load_transcriber(name: str, language: str) -> Backbone:
    try:
        return pack_for_inference(load_backbone(name, language=language))
    except InputError as error:
        raise SetupError(str(error)) from error


def transcribe_runs(read_samples: AudioReader, runs: Sequence[Word], model: str, language: str) -> list[Word]:
    """Transcribe the speech `runs` with `model`, in `language`. Silence is never decoded, so it yields no words."""
    words = []
    for segments in batched(_group_runs(runs), _BATCH_SIZE, strict=False):
        backbone, transcripts = _load_transcriber(model, language), {}
        # Whisper's 30 s window costs several times a short one, on which it has more errors and may stop early.
        if isinstance(backbone, Whisper):
            transcripts = {
                segment: transcript
                for segment, transcript in _decode_segments(backbone, read_samples, segments, short_window=True).items()
                if transcript and segment[-1].end - transcript[-1].end <= _MAX_REMAINING_SECONDS
            }
        if rejected := [segment for segment in segments if segment not in transcripts]:
            transcripts |= _decode_segments(backbone, read_samples, rejected, short_window=False)
        for segment, transcript in transcripts.items():
            words += transcript + [run for run in segment if _is_untranscribed(run, transcript)]
    return sorted(words, key=lambda word: word.start)


def _group_runs(runs: Sequence[Word]) -> Iterator[_Segment]:
    segment: list[Word] = []
    for run in runs:
        if segment and (
            run.start - segment[-1].end >= _SEGMENT_GAP_SECONDS or run.end - segment[0].start > _MAX_SEGMENT_SECONDS
        ):
            yield tuple(segment)
            segment = []
        segment.append(run)
    if segment:
        yield tuple(segment)


def _decode_segments(
    backbone: Backbone, read_samples: AudioReader, segments: Sequence[_Segment], short_window: bool
) -> dict[_Segment, list[Word]]:
    starts = [max(0, segment[0].start - _MARGIN_SECONDS) for segment in segments]
    clips = [
        read_samples(start, segment[-1].end + _MARGIN_SECONDS) for start, segment in zip(starts, segments, strict=True)
    ]
    backbone.stock_padding = not short_window
    hypotheses = decode_greedy(backbone, list(map(DecodeRequest, clips)))
    return {
        segment: [word.shift_by(start) for word in _align_hypothesis(clip, hypothesis.text)]
        for segment, start, clip, hypothesis in zip(segments, starts, clips, hypotheses, strict=True)
        if not short_window or hypothesis.confidence >= _MIN_CONFIDENCE
    }


def _align_hypothesis(clip: Samples, text: str) -> list[Word]:
    try:
        return align_words(clip, tokens) if (tokens := split_spoken_tokens(_SOUND_TAG.sub(" ", text))) else []
    except SetupError:
        raise
    except InputError:  # The text is too long for the clip: the decoder repeated itself.
        return []


def _is_untranscribed(run: Word, words: Sequence[Word]) -> bool:
    is_covered = any(word.start < run.end and word.end > run.start for word in words)
    return run.end - run.start >= _MIN_UNTRANSCRIBED_SECONDS and not is_covered
