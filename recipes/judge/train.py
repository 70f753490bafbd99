"""Train the completeness judge, select its threshold on AMI's dev meetings, and score it on the test meetings.

python -m recipes.judge.train CORPUS --out DIRECTORY
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from causalturn.core.timeline import Timeline, split_at_gaps
from causalturn.core.turns import END_SILENCE_SECONDS, TURN_GAP_SECONDS
from causalturn.corpora.readers import ami, primock
from causalturn.labeling.completeness import Judge, judge_by_word_list
from causalturn.labeling.learned_judge import Agreement, JudgeNetwork, JudgeRecord, build_merged_judge, save_judge
from causalturn.utils.allocator import retain_freed_memory
from causalturn.utils.logging import track_progress
from recipes.judge.pauses import (
    Pause,
    ends_sentence,
    extract_consultation_pauses,
    extract_meeting_pauses,
    sample_template_pauses,
)

_BATCH_SIZE = 48
_THRESHOLDS = (0.4, 0.5, 0.6)
# The limit on examples with the same words. A fifth of AMI's gaps follow a single "yeah" or "mm-hmm".
_MAX_DUPLICATES = 24


def _build_batches(
    network: JudgeNetwork, pauses: Sequence[Pause], rng: np.random.Generator
) -> list[tuple[Tensor, Tensor]]:
    """Return token ids of shape (batch, length) and labels of shape (batch,). Rows are grouped by length."""
    rows_by_length, counts = defaultdict(list), Counter[tuple[str, ...]]()
    for pause in (pauses[index] for index in rng.permutation(len(pauses))):
        counts[pause.words] += 1
        if counts[pause.words] <= _MAX_DUPLICATES:
            tokens = network.encode_input(pause.words, pause.context)
            rows_by_length[len(tokens)].append((tokens, float(pause.is_end)))
    batches = (
        rows[start : start + _BATCH_SIZE]
        for rows in rows_by_length.values()
        for start in range(0, len(rows), _BATCH_SIZE)
    )
    return [(torch.tensor([row[0] for row in rows]), torch.tensor([row[1] for row in rows])) for rows in batches]


def train_judge(pauses: Sequence[Pause], epochs: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """Train a `JudgeNetwork` on `pauses`, and return its trainable weights."""
    torch.manual_seed(0)
    network = JudgeNetwork()
    weights, batches = network.get_trainable_parameters(), _build_batches(network, pauses, rng)
    order = [index for _ in range(epochs) for index in rng.permutation(len(batches))]
    optimizer = torch.optim.AdamW(weights.values(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.5e-3, total_steps=len(order), pct_start=0.1)
    for index in track_progress(order, "Training the judge"):
        tokens, labels = batches[index]
        (binary_cross_entropy_with_logits(network(tokens), labels, reduction="sum") / _BATCH_SIZE).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return {name: weight.detach() for name, weight in weights.items()}


def measure_agreement(judge: Judge, channels: Sequence[Timeline]) -> Agreement:
    """Compare `judge` with the reference punctuation at every gap. It receives the words since its last end."""
    matches = []
    for run in (run for channel in channels for run in split_at_gaps(channel.words, TURN_GAP_SECONDS)):
        turn: list[str] = []
        for phrase in split_at_gaps(run, END_SILENCE_SECONDS):
            turn += [word.normalized_text for word in phrase]
            is_complete = judge(turn, "")
            matches.append(is_complete == ends_sentence(phrase[-1].text))
            turn = [] if is_complete else turn
    interval = binomtest(sum(matches), len(matches)).proportion_ci(method="wilson")
    return Agreement(gaps=len(matches), agreed=sum(matches), interval=(round(interval.low, 4), round(interval.high, 4)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--templates", type=int, default=3000)
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists: choose another --out")
    retain_freed_memory()
    rng = np.random.default_rng(0)
    train, dev, test = (ami.read_transcripts(arguments.corpus / "ami", split) for split in ("train", "dev", "test"))
    pauses = [
        *extract_meeting_pauses(train, rng),
        *extract_consultation_pauses(
            primock.read_transcripts(arguments.corpus / "primock57/transcripts.tar.xz", "train"), rng
        ),
        *sample_template_pauses(arguments.templates, rng),
    ]
    weights = train_judge(pauses, arguments.epochs, rng)
    judge = build_merged_judge(weights)

    def create_judge(threshold: float) -> Judge:
        return lambda words, context: judge.compute_probability(words, context) >= threshold

    dev_agreements = {threshold: measure_agreement(create_judge(threshold), dev) for threshold in _THRESHOLDS}
    threshold = max(dev_agreements, key=lambda candidate: dev_agreements[candidate].agreed)
    record = JudgeRecord(
        threshold=threshold,
        dev=dev_agreements[threshold],
        test=measure_agreement(create_judge(threshold), test),
        word_list_test=measure_agreement(judge_by_word_list, test),
    )
    save_judge(weights, arguments.out, record)
    print(record.model_dump_json(exclude={"base"}))


if __name__ == "__main__":
    main()
