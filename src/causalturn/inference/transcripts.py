"""A base model's transcripts, cached on disk."""

from collections.abc import Sequence
from itertools import batched

from causalturn.audio.rendering import render_timeline
from causalturn.core.language import ENGLISH
from causalturn.core.timeline import Timeline
from causalturn.inference.engine import DecodeRequest
from causalturn.inference.greedy_search import decode_greedy
from causalturn.models.loading import load_backbone
from causalturn.models.packed_linear import pack_for_inference
from causalturn.utils.cache import get_cache_path, read_cache, write_cache
from causalturn.utils.fingerprints import get_file_stamp
from causalturn.utils.hub import get_model_identity
from causalturn.utils.logging import track_progress

# With stock padding, each clip needs about 80 MB in whisper-base.
_BATCH_SIZE, _STOCK_PADDING_BATCH_SIZE = 24, 4


def transcribe_with_cache(base: str, clips: Sequence[Timeline], stock_padding: bool = False) -> list[str]:
    """Transcribe `clips`, which share a language, with the model `base`, which is loaded only on a cache miss.

    `stock_padding` pads Whisper's input to 30 s instead of using compressed padding.
    """
    kind, identity = "stock-transcripts" if stock_padding else "transcripts", get_model_identity(base)
    language = clips[0].language if clips else ENGLISH
    kind += f"-{language}" * (language != ENGLISH)
    paths = [get_cache_path(kind, (identity, clip.spans, get_file_stamp(clip.spans[0].path))) for clip in clips]
    texts = [read_cache(path) for path in paths]
    missing_indices = [index for index, text in enumerate(texts) if text is None]
    if not missing_indices:
        return texts
    # A batch takes as many decoder passes as its longest transcript, so similar durations are batched together.
    missing_indices.sort(key=lambda index: clips[index].duration)
    backbone = pack_for_inference(load_backbone(base, language=language))
    backbone.stock_padding = stock_padding
    batches = list(batched(missing_indices, _STOCK_PADDING_BATCH_SIZE if stock_padding else _BATCH_SIZE, strict=False))
    for indices in track_progress(batches, f"Transcribing with {base}"):
        hypotheses = decode_greedy(backbone, [DecodeRequest(render_timeline(clips[index])) for index in indices])
        for index, hypothesis in zip(indices, hypotheses, strict=True):
            texts[index] = write_cache(paths[index], hypothesis.text)
    return texts
