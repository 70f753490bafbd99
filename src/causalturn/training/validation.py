"""Marker accuracy and WER on held-out speakers, from free decoding."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean, mean

from causalturn.core.wer import count_word_errors
from causalturn.data.pool import Split
from causalturn.inference.engine import DecodeRequest, Engine, decode_in_batches
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, has_end_marker, strip_markers
from causalturn.models.backbone import Backbone
from causalturn.training.history import HoldoutScore
from causalturn.utils import distributed

# A holdout up to this duration (460 MB of samples) is rendered once and stays in memory.
_MAX_CACHED_SECONDS = 7200


def create_request_loader(
    backbone: Backbone, holdout: Split, tokens_per_second: float
) -> Callable[[int], DecodeRequest]:
    """Return a function from the index of a `holdout` example to its decode request."""

    def load_request(index: int) -> DecodeRequest:
        example = holdout[index]
        # The target is only a draft: it speeds up correct hypotheses and cannot change incorrect ones.
        draft = tuple(backbone.tokenize_target(example.target)[:-1])
        return DecodeRequest(example.render_audio(), example.context, draft=draft, tokens_per_second=tokens_per_second)

    return cache(load_request) if sum(holdout.durations) <= _MAX_CACHED_SECONDS else load_request


def score_holdout(
    engine: Engine, holdout: Split, step: int, load_request: Callable[[int], DecodeRequest]
) -> HoldoutScore:
    """Decode `holdout` across all processes, and score it. `load_request` is from `create_request_loader`."""
    hypotheses = distributed.map_across_ranks(
        lambda indices: decode_in_batches(engine, map(load_request, indices)), range(len(holdout))
    )
    matches_by_schema, matches_by_label = defaultdict(list), defaultdict(list)
    error_count = word_count = 0
    language = holdout[0].timeline.language
    for schema, target, hypothesis in zip(
        holdout.get_column("schema"), holdout.get_column("target"), hypotheses, strict=True
    ):
        text = hypothesis.marked_text
        matches_by_schema[schema].append(_get_marker_decisions(text) == _get_marker_decisions(target))
        matches_by_label[has_end_marker(target)].append(has_end_marker(text) == has_end_marker(target))
        example_error_count, example_word_count = count_word_errors(strip_markers(target), hypothesis.text, language)
        error_count += example_error_count
        word_count += example_word_count
    accuracy = {schema: fmean(matches) for schema, matches in matches_by_schema.items()}
    return HoldoutScore(
        step,
        accuracy,
        composite=mean(accuracy.values()),
        wer=error_count / max(word_count, 1),
        fire_accuracy=_compute_accuracy(matches_by_label[True]),
        hold_accuracy=_compute_accuracy(matches_by_label[False]),
        p_end=[hypothesis.p_end for hypothesis in hypotheses],
    )


def _compute_accuracy(matches: Sequence[bool]) -> float | None:
    return fmean(matches) if matches else None


def _get_marker_decisions(transcript: str) -> tuple[int, bool, bool]:
    return transcript.count(END_MARKER), has_end_marker(transcript), transcript.endswith(EAGER_MARKER)
