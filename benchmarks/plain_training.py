"""The training baselines: padded batches through the forward pass of Transformers, with PEFT."""

from collections.abc import Callable, Sequence

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from causalturn.core.samples import SAMPLE_RATE
from causalturn.data.pool import Example
from causalturn.models.adapter import attach_adapter
from causalturn.models.backbone import Backbone
from causalturn.models.qwen3_asr import Qwen3ASR

IGNORED_LABEL = -100

type PaddedBatch = dict[str, Tensor]


def collate_examples(backbone: Backbone, examples: Sequence[Example]) -> PaddedBatch:
    """Render `examples`, and return the model's keyword arguments and the `labels`, on the CPU."""

    def pad_rows(rows: list[list[int]], value: int) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], True, value)

    clips = [example.render_audio() for example in examples]
    if isinstance(backbone, Qwen3ASR):
        # Each clip is processed separately, since padding the waveforms would change their last frames.
        inputs = [backbone.processor.apply_transcription_request([clip], language="English") for clip in clips]
        frame_counts = [int((row.input_ids == backbone.audio_token_id).sum()) for row in inputs]
        batch = {
            "input_features": pad_sequence([row.input_features[0].T for row in inputs], True).transpose(1, 2),
            "input_features_mask": pad_sequence([row.input_features_mask[0] for row in inputs], True),
        }
    else:
        frame_counts = [0] * len(examples)
        features = backbone.processor(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        batch = {"input_features": features}
    pairs = [
        (backbone.build_prompt(example.context, count), backbone.tokenize_target(example.target))
        for example, count in zip(examples, frame_counts, strict=True)
    ]
    rows = [prompt + target[:-1] for prompt, target in pairs]
    batch["labels"] = pad_rows(
        [[IGNORED_LABEL] * (len(prompt) - 1) + target for prompt, target in pairs], IGNORED_LABEL
    )
    if isinstance(backbone, Qwen3ASR):
        mask = pad_rows([[1] * len(row) for row in rows], 0)
        return batch | {"input_ids": pad_rows(rows, backbone.stop_id), "attention_mask": mask}
    return batch | {"decoder_input_ids": pad_rows(rows, backbone.stop_id)}


def compute_plain_loss(backbone: Backbone, batch: PaddedBatch, skip_unlabeled: bool = False) -> Tensor:
    """Return the mean cross-entropy. If `skip_unlabeled`, logits are computed only at label positions."""
    inputs = {name: tensor.to(backbone.device, non_blocking=True) for name, tensor in batch.items()}
    inputs["input_features"] = inputs["input_features"].to(backbone.dtype)
    labels = inputs.pop("labels").flatten()
    hidden = backbone.model.model(**inputs, use_cache=False).last_hidden_state.flatten(0, 1)
    if skip_unlabeled:
        hidden, labels = hidden[labels != IGNORED_LABEL], labels[labels != IGNORED_LABEL]
    return cross_entropy(backbone.model.get_output_embeddings()(hidden).float(), labels)


def create_plain_step(backbone: Backbone, arm: str, rank: int) -> Callable[[PaddedBatch], None]:
    """Return the optimizer step of `arm`.

    `paper` trains the whole tied embedding matrix under a gradient mask, and the others only its two marker rows.
    `tuned` skips unlabeled logits, and `compiled` also applies `torch.compile` to each decoder layer of Qwen3-ASR.
    """
    if arm == "paper":
        get_peft_model(backbone.model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=backbone.lora_targets))
        embeddings = backbone.model.get_input_embeddings().weight.requires_grad_()
        mask = embeddings.new_zeros(len(embeddings), 1)
        mask[backbone.marker_ids] = 1
        embeddings.register_hook(lambda gradient: gradient * mask)
    else:
        attach_adapter(backbone, rank, seed=0)
    if arm == "compiled" and isinstance(backbone, Qwen3ASR):
        for layer in backbone.decoder.layers:
            layer.compile(dynamic=True)
    weights = backbone.trainable_weights
    optimizer = torch.optim.AdamW(weights, 2e-4, weight_decay=0, fused=True)

    def train_batch(batch: PaddedBatch) -> None:
        with torch.autocast(backbone.device.type, torch.bfloat16, enabled=backbone.dtype == torch.bfloat16):
            loss = compute_plain_loss(backbone, batch, skip_unlabeled=arm in ("tuned", "compiled"))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()

    return train_batch
