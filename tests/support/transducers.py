"""Small RNN-Ts with random weights, for both libraries."""

import numpy as np
import torch

from causalturn.core.samples import SAMPLE_RATE
from causalturn.testing.random_transducers import write_random_nemotron
from causalturn.transducers.fastconformer import import_nemo_models
from causalturn.transducers.loading import load_transducer
from tests.support.tones import WORDS, sample_script, synthesize_tones

AUDIO = synthesize_tones(sample_script(np.random.default_rng(0), 16))[0][: 12 * SAMPLE_RATE]


def write_nemotron(directory):
    transducer = load_transducer(str(write_random_nemotron(directory, WORDS, 32, 2, 0.3)), 160)
    calibrate_outputs(transducer, transducer.model.encoder_projector, transducer.model.joint.head)
    transducer.model.save_pretrained(directory)
    return directory


@torch.no_grad()
def calibrate_outputs(transducer, projector, head):
    """Make the tokens depend on the audio and the history. With random weights, every frame emits the same token."""
    encoded, _ = transducer.forward_encoder(transducer.compute_mel(AUDIO)[:1001], None)
    projector.bias.sub_(encoded.mean(dim=0)).div_(encoded.std(dim=0))
    projector.weight.div_(encoded.std(dim=0)[:, None])
    encoded = (encoded - encoded.mean(dim=0)) / encoded.std(dim=0)
    torch.nn.init.normal_(head.weight, std=0.3)
    head.bias.sub_(transducer.forward_joint(encoded, transducer.forward_predictor(None, None)[0]).mean(dim=0))
    head.bias[transducer.blank_id] += 1.5


def write_nemo(path):
    from omegaconf import OmegaConf

    modules, labels = "nemo.collections.asr.modules", list("abcde ")
    config = {
        "labels": labels,
        "model_defaults": {"enc_hidden": 32, "pred_hidden": 32},
        "preprocessor": {
            "_target_": f"{modules}.AudioToMelSpectrogramPreprocessor",
            **{"features": 80, "normalize": "NA", "window_size": 0.025, "n_fft": 512, "pad_to": 0},
        },
        "encoder": {
            "_target_": f"{modules}.ConformerEncoder",
            **{"feat_in": 80, "n_layers": 2, "d_model": 32, "n_heads": 4, "conv_kernel_size": 9},
            **{"subsampling": "dw_striding", "subsampling_factor": 8, "subsampling_conv_channels": 8},
            **{"causal_downsampling": True, "conv_context_size": "causal", "conv_norm_type": "layer_norm"},
            **{"att_context_size": [[70, 13], [70, 6], [70, 1], [70, 0]], "att_context_style": "chunked_limited"},
        },
        "decoder": {"_target_": f"{modules}.RNNTDecoder", "prednet": {"pred_hidden": 32, "pred_rnn_layers": 1}},
        "joint": {"_target_": f"{modules}.RNNTJoint", "jointnet": {"joint_hidden": 32, "activation": "relu"}},
        "decoding": {"strategy": "greedy", "greedy": {"max_symbols": 3}},
        "loss": {"loss_name": "pytorch"},
    }
    torch.manual_seed(0)
    model = import_nemo_models().EncDecRNNTModel(OmegaConf.create(config))
    model.save_to(str(path))
    transducer = load_transducer(str(path), 160)
    calibrate_outputs(transducer, transducer.model.joint.enc, transducer.model.joint.joint_net[-1])
    transducer.model.save_to(str(path))
    return path
