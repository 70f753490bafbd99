"""The `Source` config model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from causalturn.utils.settings import Settings

SplitName = Literal["train", "dev", "test"]
WordClock = Literal["segment", "recording"]

#: The required keys of each kind that `experiments.sources` synthesizes. Real corpora are in `readers.registry`.
SYNTHETIC_KINDS = {
    **dict.fromkeys(("piper", "dictated"), ("split", "count")),
    **dict.fromkeys(("numbers", "spliced-calls"), ("path", "count")),
    **dict.fromkeys(("voiced-ami", "voiced-primock", "ami-phrases", "primock-phrases"), ("path", "split", "count")),
}


class Source(Settings):
    """A set of recordings. A plain string is the `path` of a manifest."""

    #: The reader or synthesizer; see docs/data.md.
    kind: str = "manifest"
    #: A manifest or a directory, relative to `corpus`.
    path: str = ""
    #: The split to use: `train`, `dev` or `test`. By default, all recordings.
    split: SplitName | None = None
    #: The number of recordings to sample or to synthesize.
    count: int | None = Field(None, gt=0, le=1_000_000)
    #: The speaker ids to keep. By default, all.
    speakers: tuple[str, ...] = ()
    #: The task types to keep, in a corpus that states them. By default, all.
    tasks: tuple[str, ...] = ()
    #: A training source's sampling weight, relative to the other sources.
    weight: float = Field(1, gt=0)
    #: Whether a training source feeds the dictation schemas instead of the other schemas.
    dictation: bool = False
    #: The maximum duration in seconds of a training utterance. Dictation is limited only by `pool.max_seconds`.
    longest: float = Field(9.5, ge=1)
    #: The patterns that a `dictated` source synthesizes. By default, all patterns of the pool.
    patterns: tuple[str, ...] = ()
    #: Whether each row is one turn, regardless of the duration of its pauses.
    one_turn: bool = False
    #: Whether rows without text get speech times from Silero, and no transcript.
    vad: bool = False
    #: Whether rows without text are transcribed. A directory's recordings are, unless `vad` is set.
    transcribe: bool = False
    #: The Whisper or Qwen3-ASR model that transcribes.
    transcriber: str = "openai/whisper-base"
    #: The side of each call to keep: a name such as `caller`, or a channel index.
    side: Annotated[str, BeforeValidator(lambda value: "" if value is None else str(value))] = ""
    #: The origin of word times: `segment` or `recording`. By default, it is inferred.
    word_clock: WordClock | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_path_string(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_required_keys(self) -> Self:
        # Imported here because the readers import this module.
        from causalturn.corpora.readers.registry import CORPUS_READERS

        required_keys = {kind: reader.required_keys for kind, reader in CORPUS_READERS.items()} | SYNTHETIC_KINDS
        if self.kind not in required_keys:
            raise ValueError(f"unknown kind '{self.kind}': use one of {', '.join(required_keys)}")
        if missing_keys := [key for key in required_keys[self.kind] if not getattr(self, key)]:
            raise ValueError(f"a source of kind {self.kind} needs {' and '.join(missing_keys)}")
        if "\0" in self.path:
            raise ValueError("path contains a NUL character")
        return self
