"""The learnability test: a cross-validated linear probe on fixed features of the input before the cut.

The probe's accuracy is a lower bound on what a causal model can learn. Labels that depend on the future, or on
nothing, leave it at chance.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

from causalturn.auditing.findings import Contradiction, Coverage, Learnability
from causalturn.auditing.observations import Observation, get_last_turn
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.labeling.completeness import judge_by_word_list

_FRAME_SAMPLES = 400
# The spectrum is pooled over these intervals, in frames before the end of speech.
_WINDOW_EDGES = (0, 4, 8, 16, 32, 64)
# The bands are logarithmic from 80 Hz to 4 kHz. The lowest ones resolve the pitch.
_BAND_EDGES = np.unique(np.round(np.geomspace(80, 4000, 13) * _FRAME_SAMPLES / SAMPLE_RATE).astype(int))
_SILENCE_STEPS_SECONDS = np.array([0.05, 0.13, 0.2, 0.3, 0.4, 0.8])
# Each feature is scaled to a prior standard deviation of its weight. The many spectral features get a narrow prior.
_SPECTRAL_SCALE, _INDICATOR_SCALE = 0.2, 3.0
_FOLD_COUNT = 5
_MIN_ROWS_PER_LABEL = 10
_SIGNIFICANCE_LEVEL = 0.001
_MAX_CONTRADICTED_PROBABILITY = 0.1


def extract_probe_features(audio: Samples, trailing_silence_seconds: float, target: str) -> NDArray[np.float32]:
    """Return the features of one clip, of shape (features,).

    They are band energies over the last 1.6 s of speech, thresholds of `trailing_silence_seconds`, the word list's
    verdict on the normalized words of `target`, and the products of the last two. None depends on the final label.
    """
    sample_count = _WINDOW_EDGES[-1] * _FRAME_SAMPLES
    speech = audio[: max(0, len(audio) - seconds_to_samples(trailing_silence_seconds))][-sample_count:]
    frames = np.pad(speech, (sample_count - len(speech), 0)).reshape(-1, _FRAME_SAMPLES)[::-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES))[:, : _BAND_EDGES[-1]]) ** 2
    energies = np.add.reduceat(np.add.reduceat(power, _BAND_EDGES[:-1], axis=1), _WINDOW_EDGES[:-1], axis=0)
    spectrum = np.log10(energies / (energies.sum() + 1e-12) + 1e-6).ravel()
    silence_steps = trailing_silence_seconds >= _SILENCE_STEPS_SECONDS
    is_complete = judge_by_word_list(get_last_turn(target))
    indicators = np.concatenate(([is_complete], silence_steps, silence_steps & is_complete))
    return np.concatenate((_SPECTRAL_SCALE * spectrum, _INDICATOR_SCALE * indicators), dtype=np.float32)


def _fit_logistic_regression(inputs: NDArray[np.float64], labels: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the (features,) weights for (rows, features) `inputs`, under a standard normal prior."""

    def compute_loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = inputs @ weights
        loss = np.logaddexp(0, logits).sum() - logits @ labels + weights @ weights / 2
        return loss, inputs.T @ (special.expit(logits) - labels) + weights

    return optimize.minimize(compute_loss_and_gradient, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B").x


def _assign_folds(examples: Sequence[Observation]) -> NDArray[np.int64]:
    """Keep each speaker in one fold if there are enough speakers, and otherwise each set of identical clips."""
    keys = [example.speaker or example.audio_hash for example in examples]
    if len(set(keys)) < _FOLD_COUNT:
        keys = [example.audio_hash for example in examples]
    groups = sorted(dict.fromkeys(keys), key=lambda key: crc32(key.encode()))
    fold_by_group = {key: index % _FOLD_COUNT for index, key in enumerate(groups)}
    return np.array([fold_by_group[key] for key in keys])


def run_learnability_test(
    examples: Sequence[Observation], features: Sequence[NDArray[np.float32]]
) -> list[Coverage | Learnability]:
    """Cross-validate the probe on `examples`, whose outputs of `extract_probe_features` are `features`."""
    labels, row_count = np.array([example.fires for example in examples], dtype=bool), len(examples)
    if min(labels.sum(), (~labels).sum()) < _MIN_ROWS_PER_LABEL:
        requirement = f"at least {_MIN_ROWS_PER_LABEL} clips that fire and {_MIN_ROWS_PER_LABEL} that hold"
        return [
            Coverage(test="learnability", judged=0, out_of=row_count, status="inconclusive", requirement=requirement)
        ]
    inputs = np.array(features, dtype=np.float64)
    inputs = np.column_stack((inputs - inputs.mean(axis=0), np.full(row_count, _INDICATOR_SCALE)))
    folds, logits = _assign_folds(examples), np.zeros(row_count)
    for fold in np.unique(folds):
        logits[folds == fold] = inputs[folds == fold] @ _fit_logistic_regression(
            inputs[folds != fold], labels[folds != fold]
        )
    label_probabilities = special.expit(np.where(labels, logits, -logits))
    rank_test = stats.mannwhitneyu(logits[labels], logits[~labels], alternative="greater")
    learnability = Learnability(
        accuracy=round(float(np.mean(label_probabilities > 0.5)), 3),
        majority_accuracy=round(float(max(labels.mean(), 1 - labels.mean())), 3),
        auc=round(float(rank_test.statistic / (labels.sum() * (~labels).sum())), 3),
        contradictions=[
            Contradiction(
                location=examples[index].clip.location,
                fires=examples[index].fires,
                label_probability=round(float(label_probabilities[index]), 4),
            )
            for index in np.argsort(label_probabilities, kind="stable")
            if label_probabilities[index] < _MAX_CONTRADICTED_PROBABILITY
        ],
    )
    if rank_test.pvalue < _SIGNIFICANCE_LEVEL:
        return [Coverage(test="learnability", judged=row_count, out_of=row_count), learnability]
    # Either the labels are noise, or they depend on something that the probe's features lack.
    requirement = "labels that the audio or the transcript before the cut predicts better than chance"
    coverage = Coverage(
        test="learnability", judged=row_count, out_of=row_count, status="inconclusive", requirement=requirement
    )
    return [coverage, learnability]
