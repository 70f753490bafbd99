"""The result of an audit."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from causalturn.utils.records import Record

#: A leak stops a run. A warning is a weakness that a study may have on purpose.
Severity = Literal["leak", "warning"]
Verdict = Literal["pass", "leak", "inconclusive"]


class ResultModel(BaseModel):
    """The base of the models inside an audit's record. A field's alias is its stored key."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)


class Clip(ResultModel):
    """A reference to one example, from which its audio can be read."""

    #: The example's position in its dataset, which is unique within an audit.
    location: str = Field(validation_alias="place", serialization_alias="place")
    text: str
    #: For an external dataset: the audio file, channel, offset and duration. Embedded audio is in a temporary file.
    audio: tuple[str, int | None, float, float | None] | None = None
    #: For a pool: the split and the row index.
    row: tuple[str, int] | None = None


class Finding(ResultModel):
    """A problem that one test found. It reads as the sentence "`count` of `out_of` `problem`"."""

    test: str
    severity: Severity
    count: int
    out_of: int
    problem: str
    repair: str
    #: A few representative examples.
    examples: list[Clip] = []
    #: The location of every offending example.
    rows: list[str] = []


class Coverage(ResultModel):
    """How many of the rows that a test applies to it could judge."""

    test: str
    judged: int
    out_of: int
    #: With too few judged rows, a test of the labels is "inconclusive", and a test of optional columns is "skipped".
    status: Literal["judged", "inconclusive", "skipped"] = "judged"
    #: For an inconclusive test, what it needs.
    requirement: str = ""


class Contradiction(ResultModel):
    """An example whose label the learnability probe contradicts."""

    location: str
    fires: bool
    #: The probe's out-of-fold probability of the example's label.
    label_probability: float


class Learnability(ResultModel):
    """The out-of-fold performance of a probe that sees only what precedes the cut."""

    accuracy: float
    #: The accuracy of always predicting the majority label.
    majority_accuracy: float
    auc: float
    #: In ascending order of `label_probability`.
    contradictions: list[Contradiction]


class Audit(Record):
    """The result of all tests of one dataset, and the content of a run's `audit.json`."""

    KIND = "audit"
    VERSION = 2

    #: The audited path.
    name: str
    #: The number of examples.
    examples: int
    #: Leaks first.
    findings: list[Finding]
    #: The tests that had no input, each with the reason.
    untested: list[str] = Field(default_factory=list)
    #: Empty in version 1.
    coverage: list[Coverage] = Field(default_factory=list)
    #: None for a pool, and if there are too few rows.
    learnability: Learnability | None = None

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "leak"]

    @property
    def inconclusive_tests(self) -> list[Coverage]:
        return [coverage for coverage in self.coverage if coverage.status == "inconclusive"]

    @property
    def verdict(self) -> Verdict:
        return "leak" if self.leaks else "inconclusive" if self.inconclusive_tests else "pass"

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        """Return a copy with `findings` appended."""
        return self.model_copy(update={"findings": [*self.findings, *findings]})
