"""The server's settings. Durations are in seconds."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

from causalturn.utils.errors import InputError

# Per thread that decodes. More threads than cores add no capacity.
_CALLS_PER_WORKER = 8


@dataclass(frozen=True)
class ServerConfig:
    host: str = "127.0.0.1"
    port: int = 8765
    #: The key that clients must present. Required unless `host` is a loopback address.
    api_key: str = field(default="", repr=False)
    #: The origins of web pages that may connect, such as https://app.example.com.
    origins: Sequence[str] = ()
    #: The limit on concurrent calls; by default derived from the numbers of workers and cores.
    max_calls: int | None = None
    #: New calls are rejected while required decodes wait longer than this on average.
    max_queue_delay: float = 0.25
    #: A decode that takes longer fails its calls and marks its worker unhealthy.
    decode_timeout: float = 20.0
    #: How long open calls may continue after SIGTERM.
    drain_timeout: float = 25.0
    #: The `eager_eot_threshold` of calls that set none.
    eager_threshold: float | None = None
    #: Whether each turn's transcript is printed on stderr.
    log_turns: bool = False

    def __post_init__(self) -> None:
        if not (self.api_key or self._is_loopback()):
            raise InputError(f"other machines can reach '{self.host}': set a key in CAUSALTURN_API_KEY")

    def get_call_limit(self, worker_count: int) -> int:
        return self.max_calls or _CALLS_PER_WORKER * min(worker_count, os.process_cpu_count() or 1)

    def _is_loopback(self) -> bool:
        with suppress(ValueError):
            return ip_address(self.host).is_loopback
        return self.host == "localhost"
