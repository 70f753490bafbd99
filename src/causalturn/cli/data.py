"""The `prepare` and `download-ami` commands."""

from pathlib import Path
from typing import Annotated

import typer

OneTurn = Annotated[bool, typer.Option("--one-turn", help="Each row is one turn, however long its pauses.")]
WordClock = Annotated[str | None, typer.Option(help="What word times count from: segment or recording.")]


def prepare(
    source: Annotated[Path, typer.Argument(help="A directory of recordings, a corpus's directory, or a manifest.")],
    out: Annotated[Path, typer.Option(help="The output directory; a config can name it as a source.")],
    one_turn: OneTurn = False,
    vad: Annotated[
        bool, typer.Option("--vad", help="Time rows that have no text with Silero, and do not transcribe them.")
    ] = False,
    transcribe: Annotated[bool, typer.Option("--transcribe", help="Transcribe rows that have no text.")] = False,
    transcriber: Annotated[
        str, typer.Option(help="The Whisper or Qwen3-ASR model that transcribes.")
    ] = "openai/whisper-base",
    language: Annotated[str, typer.Option(help="The language of the speech, as an ISO 639-1 code.")] = "en",
    side: Annotated[str, typer.Option(help="Keep one side of each call: a name such as caller, or a channel.")] = "",
    word_clock: WordClock = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the timelines in --out.")] = False,
) -> None:
    """Check recordings, align their words and store them as timelines."""
    from causalturn.corpora.config import Source
    from causalturn.corpora.prepared import write_prepared_corpus
    from causalturn.corpora.summary import format_summary
    from causalturn.evaluation.config import EvalConfig
    from causalturn.models.config import ModelConfig
    from causalturn.reporting.tables import MIN_COMPARABLE_PAUSES
    from causalturn.utils.logging import escape_control_characters

    options = {"one_turn": one_turn, "vad": vad, "transcribe": transcribe, "transcriber": transcriber, "side": side}
    settings = Source.validate_config({"path": str(source), "word_clock": word_clock, **options})
    language = ModelConfig.validate_config({"language": language}).language
    timelines, manifest = write_prepared_corpus(settings, out, overwrite, language)
    for line in format_summary(timelines, manifest, EvalConfig().min_dev_pauses, MIN_COMPARABLE_PAUSES):
        print(escape_control_characters(line))


def download_ami(directory: Annotated[Path, typer.Argument(help="The output directory.")]) -> None:
    """Download AMI's headset audio and annotations with lhotse."""
    from causalturn.corpora.readers.ami import download_corpus

    download_corpus(directory)
