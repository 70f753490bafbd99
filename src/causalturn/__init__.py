"""Turn-aware streaming speech recognition, trained on labels that depend only on the past."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from causalturn.auditing.audit import audit as audit
    from causalturn.auditing.repair import repair as repair
    from causalturn.core.detector import Detector as Detector
    from causalturn.core.events import Event as Event
    from causalturn.core.policy import Policy as Policy
    from causalturn.data.hugging_face import load_pool_dataset as load_pool_dataset
    from causalturn.experiments.callbacks import RunCallback as RunCallback
    from causalturn.experiments.comparison import compare as compare
    from causalturn.experiments.config import load_config as load_config
    from causalturn.experiments.run import Run as Run
    from causalturn.inference.export import export as export
    from causalturn.streaming.endpointer import Endpointer as Endpointer
    from causalturn.utils.errors import InputError as InputError

# Imported on first use, so that `causalturn --help` does not wait for torch.
_EXPORT_MODULES = {
    "Detector": "core.detector",
    "Endpointer": "streaming.endpointer",
    "Event": "core.events",
    "InputError": "utils.errors",
    "Policy": "core.policy",
    "Run": "experiments.run",
    "RunCallback": "experiments.callbacks",
    "audit": "auditing.audit",
    "compare": "experiments.comparison",
    "export": "inference.export",
    "load_config": "experiments.config",
    "load_pool_dataset": "data.hugging_face",
    "repair": "auditing.repair",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("causalturn")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'causalturn' has no attribute {name!r}")
    return getattr(import_module(f"causalturn.{_EXPORT_MODULES[name]}"), name)
