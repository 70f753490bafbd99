"""Trains a small streaming RNN-T with Nemotron's architecture on AN4 and FSDD, with one token per word.

    python -m recipes.state.train_small CORPUS --out runs/small-rnnt

Like the large models, it is trained on short utterances from an empty state, at several look-aheads.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor

from causalturn.audio.augmentation import apply_acoustics
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import SAMPLE_RATE, Samples, resample, seconds_to_samples
from causalturn.core.timeline import Timeline
from causalturn.corpora.config import Source
from causalturn.experiments.config import RunConfig
from causalturn.experiments.sources import load_source
from causalturn.testing.random_transducers import write_random_nemotron
from causalturn.training.config import TrainConfig
from causalturn.training.schedule import create_schedule
from causalturn.transducers.base import SUBSAMPLING_FACTOR
from causalturn.transducers.nemotron import Nemotron
from causalturn.utils.errors import InputError
from causalturn.utils.output_directory import OutputDirectory
from data_synth.augmentation import AcousticSampler

SOURCES = (Source(path="an4/train.jsonl"), Source(kind="words", path="fsdd/train.jsonl"))
OUTPUT_GROUP = "small-rnnt"
LOOK_AHEAD_FRAMES = (0, 1, 1, 2, 6)
FRAMES_PER_BATCH = 800
SAMPLES_PER_FRAME = 1280
SPEECH_RMS = 0.05
IGNORE_INDEX = -1
AUXILIARY_LOSS_WEIGHT = 3
MEL_MASK_VALUE = -10.0


@dataclass(frozen=True)
class WordClip:
    """A word and the silence up to the next word."""

    audio: Samples
    token: int
    speech_sample_count: int


@dataclass(frozen=True)
class Batch:
    #: (batch, mel frames, bins).
    mel: Tensor
    #: (batch, tokens), padded.
    targets: Tensor
    #: (batch,).
    target_lengths: Tensor
    #: (batch, frames): the auxiliary head's targets.
    frame_labels: Tensor


def split_into_words(recording: Timeline, vocabulary: list[str]) -> list[WordClip]:
    """Split `recording` at its word onsets. A token is the word's index in `vocabulary`."""
    audio = render_timeline(recording) * np.float32(SPEECH_RMS / recording.level)
    ends = [*(word.start for word in recording.words[1:]), recording.words[-1].end + 0.1]
    return [
        WordClip(
            audio[seconds_to_samples(word.start) : seconds_to_samples(end)],
            vocabulary.index(word.normalized_text),
            seconds_to_samples(word.end - word.start),
        )
        for word, end in zip(recording.words, ends, strict=True)
    ]


class BatchSampler:
    """Samples batches of equally long examples, spliced from short word sequences of `recordings`."""

    def __init__(self, recordings: list[Timeline], vocabulary: list[str], model_directory: Path):
        self._clips_by_recording = [split_into_words(recording, vocabulary) for recording in recordings]
        word_counts = np.array(list(map(len, self._clips_by_recording)))
        self._probabilities = word_counts / word_counts.sum()
        self._blank_id = len(vocabulary)
        self._feature_extractor = AutoFeatureExtractor.from_pretrained(model_directory)
        self._rng = np.random.default_rng(0)

    def _iterate_clips(self) -> Iterator[WordClip]:
        """Yield sequences of one to four words. With whole sentences, the predictor would memorize the corpus."""
        while True:
            clips = self._clips_by_recording[self._rng.choice(len(self._probabilities), p=self._probabilities)]
            yield from clips[self._rng.integers(len(clips)) :][: self._rng.integers(1, 5)]

    def _sample_example(self, frame_count: int) -> tuple[Samples, Tensor, Tensor]:
        """Return the audio, its tokens, and frame labels that name a word from 60% of its duration to its end."""
        rng, speed = self._rng, int(self._rng.integers(18, 23)) / 20
        frame_samples = SAMPLES_PER_FRAME * speed
        audio = np.zeros(int(frame_count * frame_samples), np.float32)
        frame_labels, tokens = torch.full((frame_count,), self._blank_id), []
        position = seconds_to_samples(rng.uniform(0, 0.3))
        for clip in self._iterate_clips():
            if position + clip.speech_sample_count + 3 * frame_samples > len(audio):
                break
            audio[position : position + len(clip.audio)] = clip.audio[: len(audio) - position]
            ignore_start, label_start, label_end = (
                round((position + fraction * clip.speech_sample_count) / frame_samples) for fraction in (0.2, 0.6, 1)
            )
            frame_labels[ignore_start:label_start] = IGNORE_INDEX
            frame_labels[label_start : label_end + 1] = clip.token
            tokens.append(clip.token)
            position += len(clip.audio) + seconds_to_samples(rng.uniform(0.1, 0.8) * (rng.random() < 0.15))
        audio = np.resize(resample(audio, SAMPLE_RATE * speed), frame_count * SAMPLES_PER_FRAME)
        audio = apply_acoustics(audio, AcousticSampler(telephone_share=0).sample_acoustics(rng, SPEECH_RMS))
        return audio, torch.tensor(tokens, dtype=torch.long), frame_labels

    def sample_batch(self) -> Batch:
        """Sample a batch, with one random frequency mask per example."""
        frame_count = int(self._rng.integers(20, 100))
        examples = [self._sample_example(frame_count) for _ in range(FRAMES_PER_BATCH // frame_count)]
        clips, targets, frame_labels = map(list, zip(*examples, strict=True))
        mel = self._feature_extractor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        mel = mel[:, : SUBSAMPLING_FACTOR * (frame_count - 1) + 1]
        for row, first_bin in enumerate(self._rng.integers(mel.shape[2], size=len(mel))):
            mel[row, :, first_bin : first_bin + self._rng.integers(10)] = MEL_MASK_VALUE
        return Batch(mel, pad_sequence(targets, True), torch.tensor(list(map(len, targets))), torch.stack(frame_labels))


def compute_transducer_loss(
    log_probabilities: Tensor, targets: Tensor, frame_counts: Tensor, target_lengths: Tensor, blank_id: int
) -> Tensor:
    """Return the RNN-T loss of each example, of shape (batch,). The forward pass loops over tokens only.

    Args:
        log_probabilities: (batch, frames, tokens + 1, vocabulary).
        targets: (batch, tokens), padded.
        frame_counts: (batch,).
        target_lengths: (batch,).
        blank_id: The index of the blank in the vocabulary.
    """
    blanks = log_probabilities[..., blank_id]
    cumulative_blanks = blanks.cumsum(dim=1) - blanks
    target_indices = targets[:, None, :, None].expand(-1, log_probabilities.shape[1], -1, 1)
    emissions = log_probabilities[:, :, :-1].gather(3, target_indices)[..., 0]
    alphas = [cumulative_blanks[:, :, 0]]
    for index in range(targets.shape[1]):
        offset = cumulative_blanks[:, :, index + 1]
        alphas.append(offset + (alphas[-1] + emissions[:, :, index] - offset).logcumsumexp(dim=1))
    return -(torch.stack(alphas, dim=2) + blanks)[torch.arange(len(targets)), frame_counts - 1, target_lengths]


def compute_losses(
    model: Any, auxiliary_head: torch.nn.Module, batch: Batch, look_ahead_frames: int
) -> tuple[Tensor, Tensor]:
    """Return the RNN-T loss per token, and the per-frame loss of `auxiliary_head`, which speeds up convergence."""
    mel, targets, target_lengths, frame_labels = (tensor.to(model.device) for tensor in vars(batch).values())
    blank_id, frame_counts = model.config.blank_token_id, torch.full_like(target_lengths, frame_labels.shape[1])
    encoded = model.get_audio_features(mel, num_lookahead_tokens=look_ahead_frames).pooler_output
    predicted = model.decoder(pad(targets, (1, 0), value=blank_id))
    log_probabilities = model.joint(predicted[:, None], encoded[:, :, None]).log_softmax(dim=3)
    losses = compute_transducer_loss(log_probabilities, targets, frame_counts, target_lengths, blank_id)
    frame_loss = cross_entropy(auxiliary_head(encoded).transpose(1, 2), frame_labels, ignore_index=IGNORE_INDEX)
    return losses.sum() / target_lengths.sum(), frame_loss


@torch.no_grad()
def initialize_weights(model: Any, mel: Tensor) -> None:
    """Reset `model`, and scale each subsampling layer to standardize its outputs on `mel` (batch, mel frames, bins).

    The features are not normalized. Without this step, the loss is nearly flat for hundreds of steps.
    """

    def standardize_layer(layer: Any, _: object, output: Tensor) -> None:
        channels = output.movedim(-1 if isinstance(layer, torch.nn.Linear) else 1, 0).flatten(1)
        deviation = channels.std(dim=1) + 1e-3
        layer.weight.div_(deviation.view(-1, *[1] * (layer.weight.dim() - 1)))
        layer.bias.sub_(channels.mean(dim=1)).div_(deviation)

    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d):
            module.reset_parameters()
    subsampling = model.encoder.subsampling
    for layer in subsampling.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            with layer.register_forward_hook(standardize_layer):
                subsampling(mel.to(model.device))


def train_model(corpus: str, directory: Path, step_count: int) -> None:
    """Train on the `SOURCES` in `corpus` for `step_count` steps, and save the model to `directory`."""
    config = RunConfig(corpus=corpus)
    recordings = [recording for source in SOURCES for recording in load_source(config, source, directory)]
    vocabulary = sorted({word.normalized_text for recording in recordings for word in recording.words})
    model = Nemotron(write_random_nemotron(directory, vocabulary, 96, 4), look_ahead_ms=160).model
    sampler = BatchSampler(recordings, vocabulary, directory)
    initialize_weights(model.train().requires_grad_(), sampler.sample_batch().mel)
    auxiliary_head = torch.nn.Linear(model.config.decoder_hidden_size, len(vocabulary) + 1).to(model.device)
    parameters = [*model.parameters(), *auxiliary_head.parameters()]
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.98), weight_decay=0.02, fused=True)
    schedule = create_schedule(TrainConfig(steps=step_count, learning_rate=2e-3, warmup_steps=step_count // 30))
    for step in range(1, step_count + 1):
        optimizer.param_groups[0]["lr"] = schedule(step)
        look_ahead_frames = LOOK_AHEAD_FRAMES[step % len(LOOK_AHEAD_FRAMES)]
        token_loss, frame_loss = compute_losses(model, auxiliary_head, sampler.sample_batch(), look_ahead_frames)
        (token_loss + AUXILIARY_LOSS_WEIGHT * frame_loss).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 2)
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}: loss {token_loss:.3f} per token, {frame_loss:.3f} per frame", flush=True)
    model.save_pretrained(directory)
    print(f"{model.num_parameters() / 1e6:.2f}M parameters")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--overwrite", action="store_true", help="replace the model that this recipe wrote to --out")
    arguments = parser.parse_args()
    try:
        with OutputDirectory(arguments.out, arguments.overwrite, [arguments.corpus]) as output:
            output.check_replaceable(OUTPUT_GROUP)
            output.check_writable(OUTPUT_GROUP, ["config.json", "model.safetensors", "tokenizer.json"])
            with output.stage(OUTPUT_GROUP) as directory:
                train_model(arguments.corpus, directory, arguments.steps)
    except InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
