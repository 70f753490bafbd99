"""A cache-aware FastConformer from a `.nemo` file, run with NeMo."""

import math
import tarfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from causalturn.core.samples import Samples
from causalturn.models.compat import ensure_torchscript_decorator
from causalturn.models.device import get_default_device
from causalturn.transducers.base import SUBSAMPLING_FACTOR, Transducer
from causalturn.utils.errors import InputError, import_extra


def import_nemo_models() -> ModuleType:
    """Import `nemo.collections.asr.models`, or raise `SetupError`."""
    ensure_torchscript_decorator()
    import_extra("nemo.utils", "nemo").logging.setLevel("ERROR")
    return import_extra("nemo.collections.asr.models", "nemo")


class FastConformer(Transducer):
    """The RNN-T in the `.nemo` file at `path`."""

    def __init__(self, path: Path, look_ahead_ms: int):
        super().__init__(look_ahead_ms)
        models = import_nemo_models()
        if not tarfile.is_tarfile(path):
            raise InputError(f"{path} is not a .nemo file")
        self.model = model = models.ASRModel.restore_from(str(path), map_location=get_default_device()).eval()
        encoder = model.encoder
        is_streaming = getattr(encoder, "att_context_style", "") == "chunked_limited" and hasattr(model, "joint")
        if not is_streaming or model.preprocessor.featurizer.normalize in ("per_feature", "all_features"):
            raise InputError(f"{path} is not a cache-aware streaming RNN-T")
        # NeMo aligns chunks to the start of its cache, so the left context must be a whole number of chunks.
        left_context = encoder.att_context_size[0] // self.chunk_frames * self.chunk_frames
        encoder.set_default_att_context_size([left_context, self.chunk_frames - 1])
        self.blank_id = model.decoder.blank_idx
        self.max_tokens_per_frame = model.cfg.decoding.get("greedy", {}).get("max_symbols") or 10

    def compute_mel(self, audio: Samples) -> Tensor:
        signal = torch.from_numpy(audio)[None].to(self.model.device)
        mel, _ = self.model.preprocessor(
            input_signal=signal, length=signal.new_full((1,), len(audio), dtype=torch.long)
        )
        return mel[0].T

    def forward_encoder(self, mel: Tensor, caches: Any) -> tuple[Tensor, Any]:
        # NeMo's subsampling has no cache, so the last mel frames are fed again and their outputs are dropped.
        encoder = self.model.encoder
        previous_mel, *layer_caches = caches or (mel[:0], *encoder.get_initial_cache_state(1, device=mel.device))
        mel = torch.cat((previous_mel, mel))
        encoded, _, *layer_caches = encoder.cache_aware_stream_step(
            mel.T[None],
            mel.new_full((1,), len(mel), dtype=torch.long),
            *layer_caches,
            drop_extra_pre_encoded=math.ceil(len(previous_mel) / SUBSAMPLING_FACTOR),
        )
        mel_cache = mel[-encoder.streaming_cfg.pre_encode_cache_size[1] :].clone()
        return self.model.joint.project_encoder(encoded[0].T), (mel_cache, *layer_caches)

    def forward_predictor(self, token: int | None, lstm_state: Any) -> tuple[Tensor, Any]:
        label = None if token is None else torch.tensor([[token]], device=self.model.device)
        output, lstm_state = self.model.decoder.predict(label, lstm_state, add_sos=False, batch_size=1)
        return self.model.joint.project_prednet(output[0, 0]), lstm_state

    def forward_joint(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        return self.model.joint.joint_net(encoded + predicted)

    def text(self, tokens: Sequence[int]) -> str:
        return self.model.decoding.decode_ids_to_str(list(tokens)).strip()
