"""Transcription of one channel's turns with an RNN-T, under a state policy."""

from collections.abc import Sequence

from causalturn.core.samples import Samples, seconds_to_samples
from causalturn.core.state_policy import StateName, includes_gap_audio, select_state_after_turn
from causalturn.transducers.base import Transducer, TransducerState

#: A start and an end, in seconds.
TimeInterval = tuple[float, float]


def transcribe_turns(
    model: Transducer, audio: Samples, turns: Sequence[TimeInterval], policy: StateName, k: int = 0
) -> list[list[int]]:
    """Return the tokens of each of `turns`, decoded without audio after its end. Tokens between turns are dropped.

    Args:
        model: The RNN-T.
        audio: The whole channel.
        turns: Disjoint intervals of `audio`, in order.
        policy: The state policy.
        k: For "rollback", the minimum token count of a turn whose final state is kept.
    """
    is_continuous = includes_gap_audio(policy)
    carried_state, previous_end, tokens_by_turn = TransducerState(), 0, []
    for start, end in ((seconds_to_samples(start), seconds_to_samples(end)) for start, end in turns):
        initial_state = model.hear(carried_state, audio[previous_end:start])[0] if is_continuous else carried_state
        streamed_state, tokens = model.hear(initial_state, audio[start:end])
        flushed_state, flushed_tokens = model.flush(streamed_state)
        tokens_by_turn.append(tokens + flushed_tokens)
        # A continuous stream receives the real audio in place of the flush's padding.
        final_state = streamed_state if is_continuous else flushed_state
        carried_state = select_state_after_turn(policy, carried_state, final_state, len(tokens_by_turn[-1]), k)
        previous_end = end
    return tokens_by_turn
