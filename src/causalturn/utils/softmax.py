"""Softmax in NumPy, for the inference path: importing `scipy.special` would delay its start."""

import numpy as np
from numpy.typing import NDArray


def compute_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the softmax of `logits` over the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
