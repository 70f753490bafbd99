import pytest

from causalturn.core.policy import Policy
from causalturn.models.adapter_record import CheckpointScore, TrainingSummary

SCORE = CheckpointScore(step=0, accuracy={}, composite=0, wer=1)
SUMMARY = TrainingSummary(steps=0, seconds=0, audio_seconds=0, precision="float32", synthetic=False, best=SCORE)


@pytest.fixture(scope="session")
def random_adapters(random_models, tmp_path_factory):
    """The directory of an adapter with random weights for each of `random_models`."""
    import torch

    from causalturn.models.adapter import attach_adapter, save_adapter
    from causalturn.models.loading import load_backbone

    directories = {}
    for name, base in random_models.items():
        backbone = load_backbone(str(base), torch.device("cpu"))
        adapter = attach_adapter(backbone, rank=4, seed=0)
        for weight in backbone.trainable_weights:
            weight.data.normal_(std=0.1)
        directories[name] = tmp_path_factory.mktemp(name) / "adapter"
        save_adapter(adapter, backbone, directories[name], Policy(gate="adaptive"), SUMMARY)
    return directories
