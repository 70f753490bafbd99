"""The `serve` and `export` commands."""

import os
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from causalturn.cli.transcription import (
    AdapterOption,
    DeviceOption,
    LanguageOption,
    PolicyOption,
    PrecisionOption,
    StateOption,
    parse_policy_overrides,
)
from causalturn.serving.config import ServerConfig


def serve(
    adapter: AdapterOption = None,
    host: Annotated[
        str, typer.Option(help="The address to bind. Any but loopback needs a key in CAUSALTURN_API_KEY.")
    ] = ServerConfig.host,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = ServerConfig.port,
    origin: Annotated[list[str] | None, typer.Option(help="The origin of a web page that may connect.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that decode, each with its own model.")] = 1,
    max_calls: Annotated[
        int | None,
        typer.Option(min=1, help="The limit on concurrent calls; by default 8 per decoding thread."),
    ] = None,
    max_queue_delay: Annotated[
        float, typer.Option(min=0, help="Reject new calls while decodes wait longer than this many seconds.")
    ] = ServerConfig.max_queue_delay,
    decode_timeout: Annotated[
        float, typer.Option(min=0.1, help="Seconds after which a decode counts as hung.")
    ] = ServerConfig.decode_timeout,
    drain_timeout: Annotated[
        float, typer.Option(min=0, help="Seconds that open calls may continue after SIGTERM.")
    ] = ServerConfig.drain_timeout,
    log_turns: Annotated[bool, typer.Option("--log-turns", help="Print each turn's transcript on stderr.")] = False,
    state: StateOption = None,
    policy: PolicyOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    language: LanguageOption = None,
) -> None:
    """Answer calls over Deepgram's Flux websocket protocol."""
    if workers > 1:  # before torch is imported; the worker processes inherit it
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.process_cpu_count() or 1) // workers)))
    overrides = parse_policy_overrides({}, policy, state)
    config = ServerConfig(
        host=host,
        port=port,
        api_key=os.environ.get("CAUSALTURN_API_KEY", "").strip(),
        origins=origin or (),
        max_calls=max_calls,
        max_queue_delay=max_queue_delay,
        decode_timeout=decode_timeout,
        drain_timeout=drain_timeout,
        eager_threshold=overrides.get("eager_threshold"),
        log_turns=log_turns,
    )

    import asyncio

    from causalturn.inference.loading import load_engine
    from causalturn.models.adapter_record import resolve_adapter_directory
    from causalturn.serving.process_engine import ProcessEngine
    from causalturn.serving.server import serve_until_stopped
    from causalturn.streaming.endpointer import Endpointer

    directory = resolve_adapter_directory(adapter)
    endpointer = Endpointer(directory, device=device, precision=precision, language=language, **overrides)
    load_worker_engine = partial(load_engine, directory, device, precision, language)
    with ExitStack() as stack:
        extra_engines = [
            stack.enter_context(closing(ProcessEngine(load_worker_engine, endpointer.engine)))
            for _ in range(workers - 1)
        ]
        asyncio.run(serve_until_stopped(endpointer, config, extra_engines))


def export(
    out: Annotated[Path, typer.Option(help="The output directory.")],
    adapter: AdapterOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a merged model with its tokenizer, processor and policy."""
    from causalturn.inference.export import export as export_model

    export_model(adapter, out, overwrite)
    print(f"Exported to {out}")
