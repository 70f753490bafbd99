"""The forecast head: a two-layer network on a frozen backbone's features. It runs in NumPy, for every engine."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from causalturn.core.samples import FloatArray
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes
from causalturn.utils.records import Record
from causalturn.utils.softmax import compute_softmax


@dataclass(frozen=True)
class ForecastHead:
    """Input standardization and the calibration temperature are folded into the weights."""

    #: (hidden size, input size)
    hidden_weight: FloatArray
    hidden_bias: FloatArray
    #: (classes, hidden size)
    output_weight: FloatArray
    output_bias: FloatArray

    def predict(self, inputs: FloatArray) -> FloatArray:
        """Return the (..., classes) probabilities of (..., input size) `inputs`."""
        hidden = np.maximum(inputs @ self.hidden_weight.T + self.hidden_bias, 0)
        return compute_softmax(hidden @ self.output_weight.T + self.output_bias)


@dataclass(frozen=True)
class ForecastHeads:
    """The content of an adapter's `forecast.safetensors`."""

    #: Reads the encoder and the decoder.
    full: ForecastHead
    #: Reads only the encoder, for turn-only mode.
    acoustic: ForecastHead

    def write(self, path: Path) -> None:
        weights = {
            f"{head_name}.{name}": np.ascontiguousarray(weight)
            for head_name, head in asdict(self).items()
            for name, weight in head.items()
        }
        write_bytes(path, save(weights))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            weights = load_file(path)
            return cls(
                *(
                    ForecastHead(*(weights[f"{head.name}.{weight.name}"] for weight in fields(ForecastHead)))
                    for head in fields(cls)
                )
            )
        except (SafetensorError, KeyError) as error:
            raise InputError(f"{path} is not a forecast head: {error}") from error


class CalibrationBin(BaseModel):
    """The stops whose forecast probability of a finished turn is in one interval."""

    model_config = Record.model_config

    min_probability: float
    max_probability: float
    stops: int
    mean_probability: float
    #: The number of stops that did end their turn.
    finished: int


class ForecastRecord(Record):
    """The `forecast.json` beside a head. Its scores are cross-validated on the training stops."""

    KIND = "forecast"

    recordings: int
    stops: int
    brier_score: float
    expected_calibration_error: float
    calibration: list[CalibrationBin]
