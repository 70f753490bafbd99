"""Batched greedy decoding with a forced prefix, draft verification and the probabilities of the markers.

Every engine runs this search. This module does not import torch.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.inference.context_biasing import LogitBias, build_context_bias
from causalturn.inference.engine import DecodeCancelledError, DecodeRequest, Hypothesis, TimedWord
from causalturn.inference.word_timing import build_timed_words
from causalturn.models.search_model import BiasEntry, CancellationCheck, EncodedPrompt, SearchModel
from causalturn.utils.allocator import trim_heap
from causalturn.utils.softmax import compute_softmax

_EXTRA_TOKENS = 8
_MAX_LOOP_PERIOD = 12
_KEPT_LOOP_REPETITIONS = 3
# After a mismatch, the draft is realigned within this many positions, and this many more of its tokens are verified.
_MAX_DRAFT_SHIFT, _MAX_REDRAFT_LENGTH = 3, 12
# A punctuation branch below this probability cannot change the fourth decimal of `p_end`.
_MIN_BRANCH_PROBABILITY = 1e-5
# The (start, end) of each window of `Hypothesis.features`, in seconds before the end of the audio.
_FEATURE_WINDOWS = ((0.5, 0.1), (1.2, 0.0))

#: Returns the logit bias for a request.
type BiasFactory = Callable[[DecodeRequest], LogitBias | None]


class Decoder(Protocol):
    """The forward passes of the search. See `SearchModel`, which is the default implementation."""

    def encode_prompts(
        self, clips: Sequence[Samples], contexts: Sequence[str], check_cancellation: CancellationCheck
    ) -> list[EncodedPrompt[Any]]: ...

    def forward_decoder(
        self,
        token_rows: Sequence[Sequence[int]],
        caches: Sequence[Any],
        output_lengths: Sequence[int],
        check_cancellation: CancellationCheck,
    ) -> tuple[Any, list[Any]]: ...


@dataclass(eq=False)
class _Sequence:
    request: DecodeRequest
    prompt: EncodedPrompt[Any]
    #: Includes the tokens of the previous turn.
    prompt_length: int
    max_length: int
    #: The accepted transcript tokens.
    tokens: list[int]
    #: The predicted transcript, including the forced prefix.
    draft: list[int]
    #: The input of the next decoder pass.
    pending_tokens: list[int]
    cache: Any
    logit_bias: LogitBias | None
    #: Element i indexes the hidden state that predicts the token after `tokens[:i]`, in the outputs of all passes.
    state_indices: list[int] = field(default_factory=list)
    #: The probability of each generated token, by position.
    probabilities: dict[int, float] = field(default_factory=dict)
    is_finished: bool = False
    #: The number of `tokens` before the final punctuation and markers. It is set when all sequences have finished.
    word_count: int = 0


def get_token_budget(request: DecodeRequest) -> int:
    """Return the maximum length of the transcript of `request`, in tokens."""
    return _EXTRA_TOKENS + int(request.tokens_per_second * len(request.audio) / SAMPLE_RATE)


def decode_greedy(
    model: SearchModel[Any, Any],
    requests: Sequence[DecodeRequest],
    *,
    decoder: Decoder | None = None,
    create_bias: BiasFactory | None = None,
    cancellation: threading.Event | None = None,
) -> list[Hypothesis]:
    """Decode `requests` as one batch.

    Args:
        model: The tokenizer and the output head.
        requests: At least one request.
        decoder: Runs the forward passes. By default, `model` does.
        create_bias: Replaces the context bias.
        cancellation: If it is set, `DecodeCancelledError` is raised at the decoder's next check.
    """

    def check_cancellation() -> None:
        if cancellation and cancellation.is_set():
            raise DecodeCancelledError

    def create_context_bias(request: DecodeRequest) -> LogitBias | None:
        return build_context_bias(model, request.context, request.context_bias)

    trim_heap()
    transcribed = [request for request in requests if request.transcribe]
    clips = [request.audio for request in requests if not request.transcribe and request.return_features]
    search = _GreedySearch(model, decoder or model, check_cancellation)
    with model.enter_inference_mode():
        hypotheses = iter(search.decode(transcribed, create_bias or create_context_bias) if transcribed else ())
        outputs = zip(clips, model.encode_audio(clips, check_cancellation) if clips else (), strict=True)
        frames = [output[: model.count_audio_frames(len(clip))] for clip, output in outputs]
        features = iter(_pool_audio_frames(model, frames))
    return [
        next(hypotheses)
        if request.transcribe
        else Hypothesis(features=next(features) if request.return_features else None)
        for request in requests
    ]


class _GreedySearch:
    def __init__(self, model: SearchModel[Any, Any], decoder: Decoder, check_cancellation: CancellationCheck):
        self._model = model
        self._decoder = decoder
        self._check_cancellation = check_cancellation
        #: The (tokens, width) output of each pass.
        self._hidden_states: list[Any] = []
        self._state_count = 0

    def decode(self, requests: Sequence[DecodeRequest], create_bias: BiasFactory) -> list[Hypothesis]:
        model = self._model
        prompts = self._decoder.encode_prompts(
            [request.audio for request in requests], [request.context for request in requests], self._check_cancellation
        )
        active = sequences = [
            self._start_sequence(request, prompt, create_bias(request))
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        while active:
            self._extend_sequences(active)
            active = [sequence for sequence in active if not sequence.is_finished]
        for sequence in sequences:
            sequence.word_count = model.count_word_tokens(sequence.tokens)
        marked = [sequence for sequence in sequences if sequence.request.return_markers and model.is_adapted]
        markers = dict(zip(marked, self._compute_marker_probabilities(marked), strict=True)) if marked else {}
        featured = [sequence for sequence in sequences if sequence.request.return_features]
        features = dict(zip(featured, self._compute_features(featured), strict=True)) if featured else {}
        return [
            Hypothesis(
                tuple(sequence.tokens),
                sequence.word_count,
                model.detokenize(sequence.tokens),
                *markers.get(sequence, (0.0, 0.0)),
                confidence=_compute_confidence(sequence),
                features=features.get(sequence),
                words=self._compute_words(sequence),
            )
            for sequence in sequences
        ]

    def _start_sequence(self, request: DecodeRequest, prompt: EncodedPrompt[Any], bias: LogitBias | None) -> _Sequence:
        model = self._model
        prompt_tokens = prompt.tokens + self._append_end_markers(request.previous_turn_tokens)
        max_length = min(get_token_budget(request), model.max_tokens - len(prompt_tokens) - _EXTRA_TOKENS)
        # A draft comes from an earlier step, and the most likely change since then is that the turn has ended.
        may_have_ended = model.is_adapted and request.return_markers
        ended_draft = self._append_end_markers(request.draft) if may_have_ended else ()
        draft = [*request.prefix, *(ended_draft or request.draft)]
        pending_tokens = prompt_tokens[prompt.cache.length :] + draft[:max_length]
        prefix = list(request.prefix[:max_length])
        return _Sequence(
            request, prompt, len(prompt_tokens), max_length, prefix, draft, pending_tokens, prompt.cache, bias
        )

    def _append_end_markers(self, tokens: Sequence[int]) -> list[int]:
        """Return the words of `tokens`, a punctuation mark and both markers; or nothing if there are no words."""
        model, count = self._model, self._model.count_word_tokens(tokens)
        marks = (token for token in tokens[count:] if token in model.punctuation_ids)
        return [*tokens[:count], next(marks, model.punctuation_ids[0]), *model.marker_ids] if count else []

    def _extend_sequences(self, sequences: list[_Sequence]) -> None:
        """Run one decoder pass. Each sequence accepts the draft tokens that the model predicts, and one more token."""
        output_lengths = [
            len(sequence.pending_tokens) - max(0, sequence.prompt_length - 1 - sequence.cache.length)
            for sequence in sequences
        ]
        hidden, caches = self._decoder.forward_decoder(
            [sequence.pending_tokens for sequence in sequences],
            [sequence.cache for sequence in sequences],
            output_lengths,
            self._check_cancellation,
        )
        self._hidden_states.append(hidden)
        first_index = self._state_count
        drafts, scored_indices = [], []
        for sequence, length in zip(sequences, output_lengths, strict=True):
            sequence.state_indices += range(self._state_count, self._state_count + length)
            self._state_count += length
            indices = sequence.state_indices[len(sequence.tokens) :]  # the forced prefix needs no logits
            scored_indices += [index - first_index for index in indices]
            drafts.append(sequence.pending_tokens[len(sequence.pending_tokens) - len(indices) + 1 :])
        if len(scored_indices) < len(hidden):
            hidden = self._model.gather_rows([hidden], scored_indices)
        choices = self._model.select_best_tokens(hidden, _list_logit_biases(sequences, drafts))
        start = 0
        for sequence, draft, cache in zip(sequences, drafts, caches, strict=True):
            self._accept_tokens(sequence, draft, choices[start : start + len(draft) + 1])
            start += len(draft) + 1
            cached_length = len(sequence.tokens) - (not sequence.is_finished)
            del sequence.state_indices[cached_length + 1 :]
            sequence.cache = cache.truncate(sequence.prompt_length + cached_length)
            if not sequence.is_finished:
                remaining_length = sequence.max_length - len(sequence.tokens)
                sequence.pending_tokens = sequence.tokens[-1:] + self._get_next_draft(sequence)[:remaining_length]

    def _accept_tokens(self, sequence: _Sequence, draft: list[int], choices: list[tuple[int, float]]) -> None:
        for draft_token, (token, probability) in zip([*draft, None], choices, strict=True):
            sequence.probabilities[len(sequence.tokens)] = probability
            if token == self._model.stop_id or len(sequence.tokens) >= sequence.max_length:
                sequence.is_finished = True
                if token != self._model.stop_id:
                    sequence.tokens = _truncate_loop(sequence.tokens)
                return
            sequence.tokens.append(token)
            if token != draft_token:
                return

    def _get_next_draft(self, sequence: _Sequence) -> list[int]:
        """Return the markers after punctuation, or else the rest of the draft if the last token realigns with it."""
        last_token, length, draft = sequence.tokens[-1], len(sequence.tokens), sequence.draft
        if last_token in self._model.punctuation_ids and self._model.is_adapted:
            return list(self._model.marker_ids)
        indices = range(max(0, length - _MAX_DRAFT_SHIFT), min(length + _MAX_DRAFT_SHIFT, len(draft)))
        return next((draft[index + 1 :][:_MAX_REDRAFT_LENGTH] for index in indices if draft[index] == last_token), [])

    def _gather_final_states(self, sequences: list[_Sequence]) -> Any:
        """Return the (sequences, width) hidden states after the last words."""
        indices = [sequence.state_indices[sequence.word_count] for sequence in sequences]
        return self._model.gather_rows(self._hidden_states, indices)

    def _compute_features(self, sequences: list[_Sequence]) -> NDArray[np.float32]:
        audio_features = _pool_audio_frames(self._model, [sequence.prompt.audio_frames for sequence in sequences])
        return np.hstack((np.stack(audio_features), self._model.copy_to_host(self._gather_final_states(sequences))))

    def _compute_words(self, sequence: _Sequence) -> tuple[TimedWord, ...]:
        model, count = self._model, sequence.word_count
        if not (sequence.request.return_words and count):
            return ()
        if (scores := model.compute_alignment_scores(sequence.cache)) is None:
            return ()
        probabilities = [sequence.probabilities[index] for index in range(count) if index in sequence.probabilities]
        if forced_count := count - len(probabilities):
            states = model.gather_rows(self._hidden_states, sequence.state_indices[:forced_count])
            rows = model.compute_token_probabilities(states, [[token] for token in sequence.tokens[:forced_count]])
            probabilities = [probability for (probability,) in rows] + probabilities
        # A token is aligned by the attention of the position that predicts it.
        scores = scores[:, len(sequence.prompt.tokens) - 1 : sequence.prompt_length + count]
        return build_timed_words(model, sequence.request.audio, sequence.tokens, probabilities, scores)

    def _compute_marker_probabilities(self, sequences: list[_Sequence]) -> list[tuple[float, float]]:
        """Return each (p_end, p_eager): the probability of reaching the marker after the last word, as opposed to
        stopping, marginalized over the punctuation."""
        model = self._model
        eager_id, end_id = model.marker_ids
        branch_ids = [*model.punctuation_ids, eager_id]
        logits = model.compute_selected_logits(self._gather_final_states(sequences), [*branch_ids, model.stop_id])
        first_probabilities = compute_softmax(model.copy_to_host(logits)).tolist()
        branches = [
            (index, probability, [token] if token == eager_id else [token, eager_id])
            for index, probabilities in enumerate(first_probabilities)
            for token, probability in zip(branch_ids, probabilities, strict=False)
            if sequences[index].word_count and probability > _MIN_BRANCH_PROBABILITY
        ]
        end_mass, eager_only_mass = [0.0] * len(sequences), [0.0] * len(sequences)
        stop_mass = [probabilities[-1] for probabilities in first_probabilities]
        if branches:
            word_caches = [
                sequence.cache.truncate(sequence.prompt_length + sequence.word_count) for sequence in sequences
            ]
            token_rows, caches = [row for _, _, row in branches], [word_caches[index] for index, _, _ in branches]
            hidden, _ = self._decoder.forward_decoder(
                token_rows, caches, [len(row) for row in token_rows], self._check_cancellation
            )
            columns = [[eager_id, end_id, model.stop_id]] * len(hidden)
            transitions = iter(model.compute_token_probabilities(hidden, columns))
            for index, probability, row in branches:
                for token in row:
                    to_eager, to_end, to_stop = next(transitions)
                    (eager_only_mass if token == eager_id else stop_mass)[index] += probability * to_stop
                    probability *= to_end if token == eager_id else to_eager
                end_mass[index] += probability
        return [
            (round(end / total, 4), round((end + eager) / total, 4)) if (total := end + eager + stop) else (0.0, 0.0)
            for end, eager, stop in zip(end_mass, eager_only_mass, stop_mass, strict=True)
        ]


def _list_logit_biases(sequences: list[_Sequence], drafts: list[list[int]]) -> list[BiasEntry]:
    """The logits have one row for the next token of each sequence, followed by one for each token of its draft."""
    entries: list[BiasEntry] = []
    start = 0
    for sequence, draft in zip(sequences, drafts, strict=True):
        if sequence.logit_bias:
            for count in range(len(draft) + 1):
                biases = sequence.logit_bias(sequence.tokens + draft[:count])
                entries += [(start + count, token, bias) for token, bias in biases.items()]
        start += len(draft) + 1
    return entries


def _compute_confidence(sequence: _Sequence) -> float:
    word_probabilities = [value for position, value in sequence.probabilities.items() if position < sequence.word_count]
    return round(fmean(word_probabilities or sequence.probabilities.values()), 3)


def _truncate_loop(tokens: list[int]) -> list[int]:
    """Shorten the repetition at the end of a transcript that exhausted its token budget."""
    length = len(tokens)
    for period in range(1, _MAX_LOOP_PERIOD + 1):
        start = len(tokens) - period
        while start > 0 and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        length = min(length, max(start, 0) + _KEPT_LOOP_REPETITIONS * period)
    return tokens[:length]


def _pool_audio_frames(model: SearchModel[Any, Any], outputs: Sequence[Any]) -> list[NDArray[np.float32]]:
    """Return the concatenated means over `_FEATURE_WINDOWS` of each (frames, width) encoder output."""
    if not outputs:
        return []
    windows = [[round(offset * model.frame_rate) for offset in window] for window in _FEATURE_WINDOWS]
    tails = [frames[-max(start for start, _ in windows) :] for frames in outputs]
    host_frames, features = model.copy_to_host(model.gather_rows(tails)), []
    for frames in np.split(host_frames, np.cumsum([len(tail) for tail in tails[:-1]], dtype=int)):
        means = []
        for start_offset, end_offset in windows:
            start = max(0, len(frames) - start_offset)
            means.append(frames[start : max(start + 1, len(frames) - end_offset)].mean(axis=0))
        features.append(np.concatenate(means))
    return features
