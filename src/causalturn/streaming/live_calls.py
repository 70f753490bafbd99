"""Rules that the server and the framework plugins share."""

from collections.abc import Iterable

from causalturn.core.policy import Policy

_MIN_STALL_SECONDS = 1.5


def build_context(keyterms: Iterable[str], agent_sentence: str) -> str:
    """Return the text for the model's context slot, in the format that adapters are trained on."""
    hotwords = ", ".join(filter(None, map(str.strip, keyterms)))
    return ". ".join(filter(None, (hotwords, agent_sentence.strip())))


def compute_stall_timeout(policy: Policy, packet_seconds: float) -> float:
    """Return the wall time without audio after which an open turn is ended, given the last packet's duration."""
    return max(_MIN_STALL_SECONDS, policy.timeout) + packet_seconds
