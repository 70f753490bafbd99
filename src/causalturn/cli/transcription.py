"""The `transcribe` command, and the options that it shares with `serve`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from causalturn.utils.errors import InputError

if TYPE_CHECKING:
    from causalturn.core.events import Event
    from causalturn.core.samples import Samples
    from causalturn.streaming.stream import Stream

_STDIN = "-"

AdapterOption = Annotated[
    str | None,
    typer.Option(
        help="The directory or Hugging Face id of an adapter or an export; by default the pretrained adapter."
    ),
]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[str, typer.Option(help="auto, int8, fp32 or bf16. auto is int8 for Whisper on a CPU.")]
LanguageOption = Annotated[str | None, typer.Option(help="An ISO 639-1 code; by default the adapter's language.")]
StateOption = Annotated[str | None, typer.Option(help="The state policy: fresh, continuous, carry or rollback.")]
PolicyOption = Annotated[list[str] | None, typer.Option(help="A policy setting to override, as key=value.")]


def parse_policy_overrides(defaults: dict[str, Any], overrides: list[str] | None, state: str | None) -> dict[str, Any]:
    """Return `defaults` updated by the `--policy` and `--state` options, validated before any model is loaded."""
    from causalturn.core.policy import Policy
    from causalturn.utils.settings import apply_overrides

    settings = apply_overrides(defaults, overrides or ()) | ({"state": state} if state else {})
    Policy.validate_config(settings)
    return settings


def transcribe(
    files: Annotated[list[str] | None, typer.Argument(help="Audio files, or - for standard input.")] = None,
    adapter: AdapterOption = None,
    context: Annotated[str, typer.Option(help="Text for the model's context slot.")] = "",
    channel: Annotated[int | None, typer.Option(min=0, help="The channel to transcribe, counted from 0.")] = None,
    microphone: Annotated[bool, typer.Option("--microphone", help="Record the default input until Ctrl-C.")] = False,
    state: StateOption = None,
    policy: PolicyOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    language: LanguageOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every event as a JSON line.")] = False,
) -> None:
    """Stream audio through an adapter and print its turns."""
    files = files or []
    if bool(files) == microphone or (_STDIN in files and len(files) > 1):
        raise InputError("give exactly one kind of input: audio files, - for standard input, or --microphone")
    overrides = parse_policy_overrides({} if as_json else {"partials": False, "eager_threshold": None}, policy, state)

    from causalturn.streaming.endpointer import Endpointer

    load_endpointer = partial(Endpointer, adapter, device=device, precision=precision, language=language, **overrides)
    printer = _Printer(channel, as_json, show_names=len(files) > 1)
    if microphone:
        from causalturn.audio.microphone import Microphone

        source = Microphone(channel or 0)
        stream = load_endpointer().stream(source.rate, context)
        _transcribe_live(stream, source.read_blocks(), "microphone", printer)
    elif files == [_STDIN]:
        from causalturn.audio.decoding import read_stream_blocks

        if sys.stdin.isatty():
            raise InputError("standard input is a terminal: pipe audio into it")
        stream = load_endpointer().stream(context=context)
        _transcribe_live(stream, read_stream_blocks(sys.stdin.buffer, channel), _STDIN, printer)
    elif paths := _select_existing_files(files, printer):
        for path, event in load_endpointer().transcribe_many(paths, context, channel, printer.print_error):
            printer.print_event(event, str(path))
    if printer.error_count:
        raise typer.Exit(2)


@dataclass
class _Printer:
    """Prints events on stdout and errors on stderr, with control characters escaped."""

    channel: int | None
    as_json: bool
    show_names: bool
    error_count: int = 0

    def print_event(self, event: Event, name: str) -> None:
        from causalturn.utils.logging import escape_control_characters

        if self.as_json:
            print(event.to_json(name, self.channel), flush=True)
        elif event.event == "end" and event.text != "":
            line = f"{event.time:7.2f} s  {event.trigger:<7}  {event.text or ''}".rstrip()
            print(escape_control_characters(f"{name}  {line}" if self.show_names else line), flush=True)

    def print_error(self, error: InputError) -> None:
        from causalturn.utils.logging import escape_control_characters

        self.error_count += 1
        print(f"causalturn: {escape_control_characters(str(error))}", file=sys.stderr)


def _select_existing_files(files: list[str], printer: _Printer) -> list[str]:
    """Report each missing file now, so that a mistyped name does not wait for the model."""
    existing = []
    for file in files:
        if Path(file).is_file():
            existing.append(file)
        else:
            cause = "is a directory; name its files" if Path(file).is_dir() else "no such file"
            printer.print_error(InputError(f"{file}: {cause}"))
    return existing


def _transcribe_live(stream: Stream, blocks: Iterator[Samples], name: str, printer: _Printer) -> None:
    """Print events as `blocks` arrive. The end of the input and Ctrl-C both end the open turn."""
    with suppress(KeyboardInterrupt):
        for block in blocks:
            for event in stream.feed(block):
                printer.print_event(event, name)
    for event in stream.close():
        printer.print_event(event, name)
