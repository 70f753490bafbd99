"""Creates detectors from their names in `eval.detectors`, or from a user's Python file."""

import pkgutil
import runpy
from pathlib import Path

from causalturn.core.detector import Detector
from causalturn.core.policy import Policy
from causalturn.utils.errors import InputError

#: For each name, the `module:function` in this package that maps a `Policy` to a list of detectors. Modules are
#: imported on use, so that validating a config imports no model.
DETECTOR_FACTORIES = {
    "gate": "timeouts:create_gate_timeouts",
    "rms": "timeouts:create_rms_timeouts",
    "silero": "timeouts:create_silero_timeouts",
    "smart-turn": "smart_turn:create_smart_turn_detectors",
    "smart-turn-silero": "smart_turn:create_plain_smart_turn_detectors",
    "zero": "controls:create_zero_detectors",
    "random": "controls:create_random_detectors",
}


def validate_detector_name(name: str) -> str:
    """Return `name`, or raise `InputError` if it is not registered."""
    if name not in DETECTOR_FACTORIES:
        raise InputError(f"unknown detector '{name}': expected one of {', '.join(DETECTOR_FACTORIES)}")
    return name


def create_detectors(name: str, policy: Policy) -> list[Detector]:
    """Create the detectors that are registered as `name`. `policy` is the run's policy."""
    return pkgutil.resolve_name(f"{__package__}.{DETECTOR_FACTORIES[validate_detector_name(name)]}")(policy)


def load_detectors_from_file(path: Path) -> list[Detector]:
    """Execute the file at `path`, and instantiate each `Detector` subclass with a `name` that it defines."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    detectors = [
        value()
        for value in runpy.run_path(str(path), run_name=path.stem).values()
        if isinstance(value, type) and issubclass(value, Detector) and value.__module__ == path.stem and value.name
    ]
    if not detectors:
        raise InputError(f"{path} defines no subclass of causalturn.Detector with a `name`")
    return detectors
