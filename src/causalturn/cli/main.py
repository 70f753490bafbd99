"""The `causalturn` command. Commands import what they need when they run, so that `--help` is instant."""

import os
import sys
from typing import Annotated, Any

import typer

import causalturn
from causalturn.cli import audit, data, deployment, runs, scoring, transcription
from causalturn.utils.errors import InputError, find_near_match

app = typer.Typer(
    help="Train and test turn-aware streaming speech recognizers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    suggest_commands=False,
)
app.command("demo")(runs.print_demo)
app.command("run")(runs.run_stages)
app.command("presets")(runs.print_presets)
app.command()(data.prepare)
app.command("synth")(runs.synthesize_pool)
app.command()(audit.audit)
app.command()(audit.repair)
app.command("train")(runs.train_adapter)
app.command("eval")(runs.evaluate_adapter)
app.command("restore-policy")(runs.restore_adapter_policy)
app.command()(audit.compare)
app.command("states")(runs.compare_states)
app.command()(scoring.score)
app.command()(transcription.transcribe)
app.command()(deployment.serve)
app.command()(deployment.export)
app.command()(data.download_ami)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"causalturn {causalturn.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. Bad input gives one line on stderr and exit status 2."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        sys.exit(app(prog_name="causalturn", standalone_mode=False))
    except (InputError, OSError) as error:
        _exit_with_error(str(error))
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        if len(sys.argv) > 1:
            _exit_with_error(_format_usage_error(error))
        print(error.format_message())


def _format_usage_error(error: Any) -> str:
    """Replace Typer's suggestions, which include distant matches, with a near match if there is one."""
    if option := getattr(error, "option_name", None):
        options = [name for parameter in error.ctx.command.params for name in parameter.opts] if error.ctx else []
        message, match = error.message, None if option in options else find_near_match(option, options)
    else:
        commands = list(typer.main.get_group(app).commands)
        message, match = (
            error.format_message(),
            None if sys.argv[1] in commands else find_near_match(sys.argv[1], commands),
        )
    return f"{message.rstrip('.')}. " + (f"Did you mean {match}?" if match else "See --help.")


def _exit_with_error(message: str) -> None:
    from causalturn.utils.logging import escape_control_characters

    print("causalturn:", escape_control_characters(" ".join(message.split())), file=sys.stderr)
    sys.exit(2)
