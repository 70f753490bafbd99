"""The base class of every endpointer in the benchmark."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from causalturn.core.events import Event
from causalturn.core.samples import Samples

#: One point of a detector's parameter sweep: a value for each parameter name.
Setting = Mapping[str, Any]


def build_grid(**values: Iterable[Any]) -> list[Setting]:
    """Return the Cartesian product of each parameter's `values`."""
    return [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]


class Detector:
    """Converts audio into turn ends. A subclass defines `name` and `ends`, and `sweep` if it has parameters."""

    name = ""
    #: The settings to select from. Each is passed to `ends` as keyword arguments.
    sweep: Sequence[Setting] = ({},)
    #: A control tests the benchmark itself, and is never ranked.
    is_control = False
    #: A baseline is ranked against the adapter, and therefore runs its whole sweep on the test set.
    is_baseline = True
    #: Whether `ends` yields `Event`s with the turn's transcript, which is then scored too.
    transcribes = False

    def preprocess(self, audio: Samples) -> Any:
        """Compute the features that all settings share. `audio` is mono float32 at 16 kHz, of shape (samples,)."""
        return audio

    def ends(self, features: Any, /, *args: Any, **setting: Any) -> Iterable[float | Event]:
        """Yield the end of each turn, as seconds or as an `Event`. `features` is the result of `preprocess`.

        An end at time t may depend only on the audio before t, which the benchmark verifies.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an `ends` method")

    def get_named_settings(self, selected: Setting) -> Mapping[str, Setting]:
        """Return additional settings to report as operating points, given the `selected` one."""
        return {}

    def get_identity(self) -> object:
        """Return a value that changes whenever the results would. It is part of the evaluation's fingerprint."""
        source_path = Path(type(self).ends.__code__.co_filename)
        is_user_defined = source_path.is_file() and not type(self).__module__.startswith("causalturn.")
        return list(self.sweep), source_path.read_bytes() if is_user_defined else None

    def replay(self, streams: Sequence[Samples], settings: Sequence[Setting]) -> list[list[list[Event]]]:
        """Return the `end` events, indexed by stream and then by setting."""
        return [
            [_convert_to_events(self.ends(features, **setting)) for setting in settings]
            for features in map(self.preprocess, streams)
        ]

    def run_live(self, audio: Samples, setting: Setting) -> list[Event]:
        """Return one stream's `end` events at the cost of a live call. Override this if `replay` uses a cache."""
        return self.replay([audio], [setting])[0][0]


def _convert_to_events(ends: Iterable[float | Event]) -> list[Event]:
    return [end if isinstance(end, Event) else Event("end", round(float(end), 4), trigger="model") for end in ends]
