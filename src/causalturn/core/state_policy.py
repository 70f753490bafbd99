"""The state policy: which recognizer state carries over between turns. It applies to adapters and to RNN-Ts."""

from typing import Literal, get_args

StateName = Literal["fresh", "continuous", "carry", "rollback"]
STATE_NAMES: tuple[StateName, ...] = get_args(StateName)
#: The values of `min_tokens` that are swept on the dev set.
SUBSTANTIAL_TOKENS = (1, 5, 10)


def select_state_after_turn[State](
    name: StateName, initial_state: State, final_state: State, token_count: int, min_tokens: int
) -> State:
    """Return the state that the next turn starts with.

    Args:
        name: The state policy.
        initial_state: The state at the start of the turn; empty for the first turn.
        final_state: The state at the end of the turn.
        token_count: The number of tokens in the turn.
        min_tokens: Under "rollback", the state after a turn with fewer tokens is discarded.
    """
    return initial_state if name == "fresh" or (name == "rollback" and token_count < min_tokens) else final_state


def includes_gap_audio(name: StateName) -> bool:
    """Return whether the audio between two turns is added to the state."""
    return name == "continuous"
