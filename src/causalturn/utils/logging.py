"""Log messages and progress bars. They go to stderr, so that stdout carries only results."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.markup import escape as escape_markup
from rich.progress import track

from causalturn.utils import distributed

# C0 and C1 controls, line separators, bidirectional overrides, and the surrogates of undecodable file names.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PROGRESS_SECONDS = 30

#: Prints only on the main process.
console = Console(
    stderr=True, quiet=distributed.get_rank() > 0, markup=False, highlight=False, emoji=False, soft_wrap=True
)


def escape_control_characters(text: str) -> str:
    """Replace control characters, including newlines, with Python escapes, so that a terminal prints one plain line."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def log_message(message: str) -> None:
    """Print `message` to stderr. Control characters other than newlines are escaped."""
    console.print("\n".join(map(escape_control_characters, message.split("\n"))))


class ProgressLog:
    """Replaces a progress bar over `total` items when stderr is redirected, with a line every `_PROGRESS_SECONDS`.

    `initial_count` items were completed earlier, and do not count toward the rate.
    """

    def __init__(self, total: int, initial_count: int = 0):
        self._total, self._initial_count = total, initial_count
        self._start_time = self._line_time = monotonic()

    def update(self, description: str, completed_count: int) -> None:
        """Log `completed_count`, which is above `initial_count`, if a line is due."""
        now = monotonic()
        if now - self._line_time >= _PROGRESS_SECONDS and not console.is_terminal:
            self._line_time = now
            seconds_per_item = (now - self._start_time) / (completed_count - self._initial_count)
            remaining = timedelta(seconds=round(seconds_per_item * (self._total - completed_count)))
            log_message(f"{description}: {completed_count}/{self._total}, {remaining} remaining")


def track_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar if stderr is a terminal and with progress lines otherwise."""
    if not console.is_terminal:
        return _log_progress(items, description)
    return track(items, escape_markup(escape_control_characters(description)), console=console, transient=True)


def _log_progress[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    progress_log = ProgressLog(len(items))
    for completed_count, item in enumerate(items, 1):
        yield item
        progress_log.update(description, completed_count)
