"""The toy study of Li and Shi: the effect of a growing fraction of non-causal labels on a small causal transformer.

    python -m recipes.toy.study [--steps N]

A sequence consists of phrases separated by silence. A phrase's last token determines whether it is complete. The length
of the following gap is independent of it. A fraction f of the training sequences is labeled by gap length, and the
holdout always by completeness.
"""

import argparse
from collections.abc import Iterable
from statistics import mean

import numpy as np
import torch
from torch import Tensor, nn

from causalturn.auditing.oscillation import measure_oscillation
from causalturn.training.history import HoldoutScore

NON_CAUSAL_FRACTIONS = (0, 0.1, 0.3, 0.5, 0.7, 0.85, 1)
SEEDS = (0, 1, 2)
SILENCE_ID, CONNECTIVE_IDS, CONTENT_WORD_IDS = 0, range(1, 7), range(7, 31)
SHORT_GAP_TOKENS, LONG_GAP_TOKENS, DECISION_DELAY_TOKENS = 3, 7, 2
SEQUENCE_LENGTH, WIDTH, BATCH_SIZE, SNAPSHOT_COUNT = 32, 32, 16, 50
IGNORE_INDEX = -1


def sample_sequences(count: int, non_causal_fraction: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return tokens and labels of shape (count, length). Each gap's second token is labeled 1 (fire) or 0 (hold)."""
    tokens, labels = np.full((2, count, 2 * SEQUENCE_LENGTH), [[[SILENCE_ID]], [[IGNORE_INDEX]]])
    for row in range(count):
        position, is_non_causal = 0, rng.random() < non_causal_fraction
        while position < SEQUENCE_LENGTH:
            word_count, (is_complete, is_long_gap) = int(rng.integers(2, 7)), rng.random(2) < 0.5
            last_word_ids = CONTENT_WORD_IDS if is_complete else CONNECTIVE_IDS
            end = position + word_count
            tokens[row, position:end] = rng.integers(1, CONTENT_WORD_IDS.stop, word_count)
            tokens[row, end - 1] = rng.integers(last_word_ids.start, last_word_ids.stop)
            labels[row, end + DECISION_DELAY_TOKENS - 1] = is_long_gap if is_non_causal else is_complete
            position = end + (LONG_GAP_TOKENS if is_long_gap else SHORT_GAP_TOKENS)
    return torch.from_numpy(tokens[:, :SEQUENCE_LENGTH]), torch.from_numpy(labels[:, :SEQUENCE_LENGTH])


class ToyTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(CONTENT_WORD_IDS.stop, WIDTH)
        self.position_embedding = nn.Embedding(SEQUENCE_LENGTH, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 5 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map `tokens` (batch, length) to fire logits (batch, length)."""
        mask = nn.Transformer.generate_square_subsequent_mask(SEQUENCE_LENGTH)
        embeddings = self.token_embedding(tokens) + self.position_embedding.weight
        return self.head(self.layers(embeddings, mask, is_causal=True))[..., 0]


def train_toy_model(non_causal_fraction: float, seed: int, step_count: int) -> list[HoldoutScore]:
    """Train for `step_count` steps, and return the holdout score of each snapshot."""
    torch.manual_seed(seed)
    model, rng, scores = ToyTransformer(), np.random.default_rng(seed), []
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, fused=True)
    holdout_tokens, holdout_labels = sample_sequences(100, 0, rng)
    should_fire = holdout_labels[holdout_labels != IGNORE_INDEX] == 1
    for step in range(1, step_count + 1):
        tokens, labels = sample_sequences(BATCH_SIZE, non_causal_fraction, rng)
        is_labeled = labels != IGNORE_INDEX
        nn.functional.binary_cross_entropy_with_logits(model(tokens)[is_labeled], labels[is_labeled].float()).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % max(1, step_count // SNAPSHOT_COUNT) == 0:
            probabilities = model(holdout_tokens).detach()[holdout_labels != IGNORE_INDEX].sigmoid()
            is_correct = ((probabilities >= 0.5) == should_fire).float()
            score = HoldoutScore(
                step,
                accuracy={},
                composite=is_correct.mean().item(),
                wer=0,
                fire_accuracy=is_correct[should_fire].mean().item(),
                hold_accuracy=is_correct[~should_fire].mean().item(),
                p_end=probabilities.tolist(),
            )
            scores.append(score)
    return scores


def format_mean_and_range(values: Iterable[float | None], digits: int) -> str:
    """Format those of `values` that are not None, with `digits` decimals."""
    defined = [value for value in values if value is not None]
    return f"{mean(defined):.{digits}f} ({min(defined):.{digits}f} to {max(defined):.{digits}f})" if defined else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    step_count = parser.parse_args().steps
    print(f"{sum(parameter.numel() for parameter in ToyTransformer().parameters())} parameters\n")
    print("| f | Fire accuracy | Hold accuracy | Correlation | Mode flips |\n|--:|--:|--:|--:|--:|")
    for fraction in NON_CAUSAL_FRACTIONS:
        histories = [train_toy_model(fraction, seed, step_count) for seed in SEEDS]
        oscillations = [oscillation for history in histories if (oscillation := measure_oscillation(history))]
        cells = [
            format_mean_and_range((history[-1].fire_accuracy for history in histories), 2),
            format_mean_and_range((history[-1].hold_accuracy for history in histories), 2),
            format_mean_and_range((oscillation.correlation for oscillation in oscillations), 2),
            format_mean_and_range((oscillation.flips for oscillation in oscillations), 1),
        ]
        print(f"| {fraction} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
