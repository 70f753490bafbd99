import numpy as np
import pytest

from causalturn.labeling.forecast_targets import FINISHED_CLASS
from causalturn.models.forecast_head import ForecastHeads
from causalturn.training.forecast_training import fit_forecast_head


def sample_stops(seed, count):
    """Half of the features tell whether a stop ends its turn with probability 0.9 or 0.2. The rest is noise."""
    rng = np.random.default_rng(seed)
    probabilities = rng.choice([0.9, 0.2], count)
    inputs = rng.normal(50, 10, (count, 16)).astype(np.float32)
    inputs[:, :8] += 100 * probabilities[:, None]
    return inputs, np.where(rng.random(count) < probabilities, FINISHED_CLASS, 3), probabilities


def test_stored_head_is_calibrated_on_new_stops(tmp_path):
    inputs, targets, _ = sample_stops(0, 3000)
    head, held_out = fit_forecast_head(inputs, targets, [str(index % 20) for index in range(len(inputs))], seed=0)
    ForecastHeads(head, head).write(tmp_path / "head.safetensors")
    new_inputs, _, probabilities = sample_stops(1, 2000)
    forecasts = ForecastHeads.read(tmp_path / "head.safetensors").full.predict(new_inputs)
    for probability in (0.9, 0.2):
        mean_forecast = forecasts[probabilities == probability].mean(axis=0)
        assert mean_forecast[[3, FINISHED_CLASS]] == pytest.approx([1 - probability, probability], abs=0.05)
    assert held_out[:, FINISHED_CLASS].mean() == pytest.approx(np.mean(targets == FINISHED_CLASS), abs=0.02)


def test_fit_is_reproducible():
    inputs, targets, _ = sample_stops(0, 80)
    first, second = (fit_forecast_head(inputs, targets, list("abcd" * 20), seed=3)[0] for _ in range(2))
    np.testing.assert_array_equal(first.predict(inputs), second.predict(inputs))
