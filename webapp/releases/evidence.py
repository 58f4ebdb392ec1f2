"""The records of what each stage of the gate measured, as a release stores and serves them.

A stage that has not run has stored `{}`, so every field of a stage's evidence has a default. An
interval is always for the challenger's mean minus the champion's, at 95%.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from learning.stats.tally import TallyState
from learning.types.records import Record, TraceExcerpt

# The offline comparison

OfflineVerdict = Literal["better", "passed", "failed", "inconclusive"]
"""A challenger has only "passed" if it shows no gain, and the rule asks for none."""


class CaseExcerpt(TraceExcerpt):
    """One task with both candidates' replies. A reply is null where the call failed."""

    turn: int | None = None
    query: str = ""
    reference: str | None = None
    champion: str | None = None
    challenger: str | None = None


class PairedMetrics(Record):
    """Both candidates' mean scores on the same tasks."""

    name: str
    tasks: int
    units: int | None = None
    """The conversations or groups that the tasks come from."""
    champion: float
    challenger: float
    interval: tuple[float, float]
    better: int = 0
    """The number of tasks on which the challenger is better."""
    worse: int = 0

    @property
    def low(self) -> float:
        return self.interval[0]

    @property
    def high(self) -> float:
        return self.interval[1]

    @property
    def has_dependent_tasks(self) -> bool:
        """Whether some of the tasks share a conversation or a group."""
        return self.units is not None and 0 < self.units < self.tasks


class OfflineMeasure(PairedMetrics):
    """One set of held-out tasks, scored by one signal that training did not optimise."""

    at_random: bool = False
    """Whether the tasks were drawn at random. Only then does the difference estimate a gain."""
    decides: bool = True
    """Whether it can pass the challenger. Any measure can reject it."""
    errors: int = 0
    """The number of further tasks that could not be scored."""
    sources: dict[str, int] = {}
    """The number of labels from each source."""
    regressions: list[CaseExcerpt] = []
    by_champion: list[PairedMetrics] = []
    """The tasks on which the champion is right, and those on which it is wrong."""
    by_tag: list[PairedMetrics] = []


class TermComparison(PairedMetrics):
    """The scores by one of the rubric's terms. They are shown, and decide nothing."""

    trained_on: bool = False


class EpisodeCounts(Record):
    """How the held-out tasks that are whole episodes went."""

    finished: int = Field(alias="played")
    dropped: int
    turns: tuple[float | None, float | None]
    """The champion's mean number of turns, and the challenger's."""

    @property
    def champion_turns(self) -> float | None:
        return self.turns[0]

    @property
    def challenger_turns(self) -> float | None:
        return self.turns[1]


class OfflineEvidence(Record):
    """What the offline comparison measured."""

    reason: str = ""
    """What this stage concluded. The release's own reason moves on with later stages."""
    verdict: OfflineVerdict | None = None
    measures: list[OfflineMeasure] = []
    terms: list[TermComparison] = []
    earlier_challengers: int = 0
    """How many challengers the median task had judged before this one."""
    pins: int = 0
    failed_pins: list[CaseExcerpt] = []
    vetoed: list[CaseExcerpt] = []
    episodes: EpisodeCounts | None = None

    @property
    def regressions(self) -> list[CaseExcerpt]:
        """Every stored case on which the challenger did worse, by a measure, a veto or a pin."""
        by_measures = [case for measure in self.measures for case in measure.regressions]
        return by_measures + self.vetoed + self.failed_pins


# The shadow stage


class ShadowEvidence(Record):
    """How the challenger's replies to live requests differ from the champion's."""

    requests: int = 0
    done: bool = False
    """Whether it has as many requests as the rule asks for."""
    same: int = 0
    other_text: int = Field(default=0, alias="text")
    other_tools: int = Field(default=0, alias="tools")
    failed: int = 0
    champion_ms: float | None = Field(default=None, alias="champion")
    """The mean latency."""
    challenger_ms: float | None = Field(default=None, alias="challenger")


# The live test and the holdback


class ArmMetrics(Record):
    """The metric in one arm, over the units that have a value."""

    units: int = 0
    mean: float | None = None


class GuardrailMetrics(Record):
    """Each arm's mean of what one guardrail watches."""

    stage: str = Field(alias="look")
    """Which calls of a unit it sees: "first" for the first call, "later" for the first minutes."""
    kind: str
    """One of errors, abandoned, latency, length, cost, tool and veto."""
    name: str
    """The name of the tool or the veto."""
    champion: float | None
    challenger: float | None
    units: int
    tripped: bool


class IntervalPoint(NamedTuple):
    """The metric's interval at a moment when this many units had a value."""

    units: int
    low: float
    high: float


class LiveEvidence(Record):
    """What a live test or a holdback has shown so far. Each dict is keyed by arm."""

    units: int = 0
    interval: tuple[float, float] | None = None
    champion: ArmMetrics = ArmMetrics()
    challenger: ArmMetrics = ArmMetrics()
    enrolled: dict[str, int] = {}
    rated: dict[str, int] = {}
    guardrails: list[GuardrailMetrics] = []
    calls_per_unit: float = Field(default=0, alias="calls_a_unit")
    percent: float | None = None
    """The share of all users who are enrolled."""
    history: list[IntervalPoint] = []


class ExperimentState(Record):
    """The running statistics from which a `LiveComparison` goes on."""

    metric: TallyState
    guardrails: dict[str, TallyState] = Field(alias="guards")
    """Keyed by "stage|kind|name"."""
    enrolled: dict[str, int]
    rated: dict[str, int]
    calls: int = 0
    vetoes_owed: int = 0
    vetoes_graded: int = 0


# Changes of status


class GateOverride(Record):
    """An admin's decision to go on in spite of the gate."""

    actor: str
    to: str
    """The status that the admin chose."""
    reason: str
    overruled: str
    """What the gate had said."""


class ReleaseEvent(Record):
    """What the release webhook is sent at each change of status. Its keys are public."""

    type: str
    """The new status, as in "release.promoted"."""
    release: int
    actor: str
    champion: str
    challenger: str
    text: str
    interval: tuple[float, float] | None = None
    """The live test's interval, once there is one."""
