"""A batch adapter for LiveKit's eot-bench harness: `--adapter causalturn.integrations.eot_bench:CausalturnAdapter`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from causalturn.core.policy import Policy
from causalturn.core.samples import Samples
from causalturn.inference.engine import Engine
from causalturn.integrations.agent_stream import extract_last_sentence
from causalturn.streaming.endpointer import Endpointer
from causalturn.streaming.session import Session
from causalturn.streaming.stream import Stream
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import compute_fingerprint

# The harness applies its own threshold and timeout, so the session must not end the turn.
_SCORING_POLICY = {"threshold": 1, "timeout": 60, "partials": False, "eager_threshold": None, "word_times": False}


class _RowStream:
    """Streams one row of the benchmark, which the harness passes as a series of growing prefixes."""

    def __init__(self, engine: Engine, policy: Policy, rate: int, context: str):
        self._settings = (rate, context)
        self._session = Session(policy, context)
        self._stream = Stream(engine, self._session, rate)
        self._audio: Samples = np.zeros(0, np.float32)

    def is_prefix_of(self, audio: Samples, rate: int, context: str) -> bool:
        return self._settings == (rate, context) and np.array_equal(self._audio, audio[: len(self._audio)])

    def score_prefix(self, audio: Samples) -> float:
        """Feed the part of `audio` that is new, and return the score at its end."""
        self._stream.feed(audio[len(self._audio) :])
        self._audio = audio
        return self._session.compute_end_score()


class CausalturnAdapter:
    """Scores each audio prefix with the `p_end` that a live stream has at its end.

    Args:
        endpointer: The model. The harness passes no argument, so by default it is the adapter that the environment
            variable `CAUSALTURN_ADAPTER` names, or else the shipped adapter.
    """

    display_name = "causalturn"

    def __init__(self, endpointer: Endpointer | None = None):
        self._endpointer = endpointer or Endpointer(os.environ.get("CAUSALTURN_ADAPTER") or None)
        self._row: _RowStream | None = None
        self._policy = self._endpointer.policy.copy_with(**_SCORING_POLICY)
        fingerprint = compute_fingerprint(self._endpointer.engine.model_id, self._policy.model_dump(mode="json"))
        #: The harness reuses stored predictions that have the same id.
        self.adapter_id = f"causalturn-{fingerprint}"

    def supports_language(self, language: str) -> bool:
        """Return whether `language`, an ISO 639-1 code, is the adapter's."""
        return language == self._endpointer.language

    def predict_batch(self, batch: Sequence[Mapping[str, Any]]) -> list[float]:
        """Return the end-of-turn probability of each item of `batch`.

        An item has `audio`, with a mono `array` and its `sampling_rate`, and `messages`, each with a `role` and a
        `content`. An item that extends the previous one continues its stream, which gives the same score sooner.
        """
        return list(map(self._score_item, batch))

    def _score_item(self, item: Mapping[str, Any]) -> float:
        audio, rate = np.array(item["audio"]["array"], np.float32), item["audio"]["sampling_rate"]
        context = self._build_context(item.get("messages") or ())
        if not (self._row and self._row.is_prefix_of(audio, rate, context)):
            self._row = _RowStream(self._endpointer.engine, self._policy, rate, context)
        return self._row.score_prefix(audio)

    def _build_context(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """Return the agent's last sentence. User messages are ignored, since they include the reference transcript."""
        replies = [message["content"] or "" for message in messages if message["role"] == "assistant"]
        context = extract_last_sentence(replies[-1]) if replies else ""
        try:
            self._endpointer.engine.validate_context(context)
        except InputError:
            return ""
        return context
