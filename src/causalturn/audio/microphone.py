"""Audio from the default input device. It needs the `microphone` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from causalturn.core.samples import Samples
from causalturn.utils.errors import SetupError, import_extra
from causalturn.utils.logging import log_message

_BLOCK_SECONDS = 0.05


class Microphone:
    """One `channel` of the default input device, at the device's default sample rate, `rate`."""

    def __init__(self, channel: int = 0):
        try:
            self._sounddevice = import_extra("sounddevice", "microphone")
        except OSError as error:
            raise SetupError(f"{error}: install PortAudio (libportaudio2 on Debian and Ubuntu)") from error
        self._channel = channel
        with self._translate_errors():
            self.rate = round(self._sounddevice.query_devices(kind="input")["default_samplerate"])

    def read_blocks(self) -> Iterator[Samples]:
        """Record until the iterator is closed. Blocks are queued, so a slow consumer loses no audio."""
        blocks: SimpleQueue[Samples] = SimpleQueue()
        with (
            self._translate_errors(),
            self._sounddevice.InputStream(
                samplerate=self.rate,
                blocksize=round(_BLOCK_SECONDS * self.rate),
                channels=self._channel + 1,
                dtype="float32",
                callback=lambda block, *_: blocks.put(block[:, self._channel].copy()),
            ),
        ):
            log_message("recording; press Ctrl-C to stop")
            while True:
                yield blocks.get()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._sounddevice.PortAudioError as error:
            raise SetupError(f"cannot record from the default input device: {error}") from error
