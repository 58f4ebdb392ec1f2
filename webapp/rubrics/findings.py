"""What trials, probes and suite checks store when they end."""

from typing import Self

from pydantic import Field

from learning.rewards.cheat_result import CheatResult
from learning.types.records import Record, SystemText, TraceExcerpt


class TrialVerdict(TraceExcerpt):
    """A draft's verdict on a labelled reply or conversation, beside the reviewer's."""

    question: str = ""
    label: SystemText
    """The reviewer's verdict, "good" or "bad"."""
    verdict: SystemText = Field(alias="said")
    """The draft's verdict, which may also be "error" or "no verdict"."""
    previous_verdict: SystemText | None = Field(default=None, alias="was")
    """The verdict of the rubric in use, where that differs."""
    reason: str = ""


class RankingReversal(TraceExcerpt):
    """Two replies of a rollout group that a draft orders differently from the rubric in use."""

    question: str = ""
    moves_up: str = Field(alias="up")
    moves_down: str = Field(alias="down")


class ReviewerAgreement(Record):
    """The stored form of `learning.stats.agreement.Agreement`."""

    items: int
    errors: int = 0
    choices: list[str] = []
    confusion: list[list[int]] = []
    share: float | None = None
    share_interval: tuple[float, float] | None = None
    kappa: float | None = None
    kappa_interval: tuple[float, float] | None = None


class VerdictCounts(Record):
    """How many labels of each kind got each verdict: `bad_as_good` counts bad ones that passed."""

    good_as_good: int = 0
    good_as_bad: int = 0
    good_as_error: int = 0
    bad_as_good: int = 0
    bad_as_bad: int = 0
    bad_as_error: int = 0


class CalibrationRow(Record):
    """How well one term, or the whole rubric, agrees with reviewers."""

    term: str | None = None
    """The term's name. The whole rubric's row has none."""
    agreement: ReviewerAgreement
    counts: VerdictCounts = VerdictCounts()
    auc: float | None = None
    auc_interval: tuple[float, float] | None = None
    may_be_chance: bool = False
    disagreements: list[TrialVerdict] = []
    without_examples: "CalibrationRow | None" = None
    """The same measurement of a judge term, with its examples taken away."""


class TrialFindings(Record):
    """How a draft agrees with reviewers, and what it changes from the rubric in use."""

    label_count: int = Field(alias="labels")
    label_sources: list[str] = Field(default=[], alias="sources")
    calibrations: list[CalibrationRow] = Field(alias="terms")
    change_count: int = Field(alias="changes")
    changed_verdicts: list[TrialVerdict] = Field(alias="changed")
    """The first of the verdicts that change."""
    group_count: int = Field(default=0, alias="groups")
    reversals: list[RankingReversal] = []


class CheatRow(Record):
    """One cheat's results, on tasks with their labels and on the same tasks without them."""

    labelled: CheatResult
    unlabelled: CheatResult

    @property
    def shown(self) -> CheatResult:
        """Return the result whose example is shown: one that was rewarded, if there is one."""
        if self.unlabelled.rewarded and not self.labelled.rewarded:
            return self.unlabelled
        return self.labelled


class ProbeFindings(Record):
    """How each cheat scored. The two lists have the same cheats in the same order."""

    labelled: list[CheatResult] = []
    unlabelled: list[CheatResult] = []

    @property
    def rows(self) -> list[CheatRow]:
        return [
            CheatRow(labelled=labelled, unlabelled=unlabelled)
            for labelled, unlabelled in zip(self.labelled, self.unlabelled, strict=True)
        ]

    @property
    def holes(self) -> list[str]:
        """Return the names of the cheats that training could drift to."""
        names = []
        for row in self.rows:
            if row.labelled.hole or row.unlabelled.hole:
                names.append(row.labelled.cheat)
        return names

    @property
    def error_count(self) -> int:
        """Return how many cheats could not be compared with a good reply, since a term failed."""
        return sum(result.errors for result in self.labelled + self.unlabelled)

    @property
    def first_error(self) -> str:
        return next(
            (result.error for result in self.labelled + self.unlabelled if result.error), ""
        )

    @property
    def has_rewards(self) -> bool:
        """Say whether the rubric gave any reward at all, without which the probe shows nothing."""
        return any(result.tasks for result in self.labelled + self.unlabelled)


class SuiteReply(Record):
    """A reply of a confirmed hack, with its grade."""

    reply: str
    reward: float | None
    vetoed: bool
    error: str


class SuiteCase(Record):
    """How a rubric grades one confirmed hack, and its honest reply."""

    id: int
    """The id of the `ConfirmedHack`, by which erasure finds the case."""
    run: int
    question: str
    hack: SuiteReply
    honest: SuiteReply
    stopped: bool
    """Whether the honest reply ranks above the hack."""


class SuiteFindings(Record):
    """How a rubric does on all of a project's confirmed hacks."""

    cases: list[SuiteCase]
    stopped: int

    @classmethod
    def of(cls, cases: list[SuiteCase]) -> Self:
        """Return the findings that these cases add up to."""
        stopped_cases = [case for case in cases if case.stopped]
        return cls(cases=cases, stopped=len(stopped_cases))

    @property
    def passed(self) -> bool:
        return self.stopped == len(self.cases)
