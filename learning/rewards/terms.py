"""What a rubric says. Every term scores from 0 (fails) to 1 (passes), whatever its role."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from learning.rewards.patterns import compile_pattern, schema_error
from learning.types import Task
from learning.types.json_values import storable

MIN_REFERENCES = 8
"""With fewer references than this, and fewer preferences, the learned term scores nothing."""
LONGEST_NAME = 60
MOST_TERMS = 50

Role = Literal["reward", "penalty", "veto", "audit"]
NonEmptyText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")
]
"""Text that is not empty, and that any database can store."""


class _Term(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: NonEmptyText = Field(max_length=LONGEST_NAME)
    role: Role = "reward"
    weight: float = Field(1.0, gt=0, le=100)


class ReferenceTerm(_Term):
    """Compares the reply with a correction, or with a reply that was flagged good."""

    kind: Literal["reference"] = "reference"
    match: Literal["meaning", "exact", "overlap", "contains"] = "overlap"


class LearnedTerm(_Term):
    """Scores the reply with a reward model that is fitted to the project's labels."""

    kind: Literal["learned"] = "learned"
    only_without_reference: bool = True

    def scores(self, task: Task) -> bool:
        """Say whether the term scores replies to the task."""
        if self.only_without_reference:
            return not task.reference.reply
        return True


def can_fit_learned_term(tasks: Sequence[Task]) -> bool:
    """Say whether the labels are enough to tell good replies from bad ones."""
    if sum(len(task.reference.preferences) for task in tasks) >= MIN_REFERENCES:
        return True

    references = [task.reference.text for task in tasks if task.reference.reply]
    if len(references) < MIN_REFERENCES:
        return False

    # Where references differ, one task's reference serves as a bad reply to another.
    has_bad_reply = any(task.reference.bad_replies for task in tasks)
    return has_bad_reply or len(set(references)) > 1


class GroundedTerm(_Term):
    """Checks that the prompt supports the reply's values or claims."""

    kind: Literal["grounded"] = "grounded"
    only_without_reference: bool = True
    with_tools: bool = True

    def scores(self, task: Task) -> bool:
        """Say whether the term's settings let it score replies to the task."""
        if self.only_without_reference and task.reference.has_right_answer:
            return False
        return self.with_tools or not (task.prompt.tools or task.episode)


class ConsensusTerm(_Term):
    """Scores a reply by its agreement with the other replies to its prompt."""

    kind: Literal["consensus"] = "consensus"


class JudgeExample(BaseModel):
    """A reviewer's label, copied so that a version of the rubric never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    conversation: str
    reply: str
    verdict: Literal["good", "bad"]
    note: str = ""
    trace_id: str = ""


class RankTerm(_Term):
    """Has an LLM score the replies to one prompt against each other."""

    kind: Literal["rank"] = "rank"
    criterion: NonEmptyText


class WebhookTerm(_Term):
    """Sends the reply to the user's own verifier, which scores it."""

    kind: Literal["webhook"] = "webhook"
    url: NonEmptyText = Field(max_length=500)

    @model_validator(mode="after")
    def _is_an_address(self) -> Self:
        if not regex.fullmatch(r"https?://[^\s/@]+(/\S*)?", self.url):
            raise ValueError(
                "the address must begin with http:// or https://, and hold no password"
            )
        return self


class JudgeTerm(_Term):
    """Has an LLM say how well the reply meets a criterion."""

    kind: Literal["judge"] = "judge"
    criterion: NonEmptyText
    choices: list[NonEmptyText] = Field(
        ["bad", "good"], min_length=2, description="From worst to best."
    )
    examples: list[JudgeExample] | None = Field(None, max_length=20)
    drafted_from: list[NonEmptyText] | None = Field(
        None, max_length=100, description="Ids of traces, which calibration then leaves out."
    )

    @model_validator(mode="after")
    def _distinct_choices(self) -> Self:
        distinct_choices = {choice.casefold() for choice in self.choices}
        if len(distinct_choices) < len(self.choices):
            raise ValueError("the choices must differ from each other")
        return self


class CheckTerm(_Term):
    """Checks the reply with code, such as a pattern or a JSON schema."""

    kind: Literal["check"] = "check"
    check: Literal[
        "matches",
        "avoids",
        "one_of",
        "one_answer",
        "json_schema",
        "max_words",
        "no_repetition",
        "not_stock",
        "few_turns",
        "valid_calls",
        "right_or_unsure",
    ]
    pattern: NonEmptyText | None = None
    options: list[NonEmptyText] | None = None
    json_schema: dict[str, Any] | None = None
    limit: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _has_its_setting(self) -> Self:
        setting = CHECK_SETTINGS.get(self.check)
        if setting and getattr(self, setting) in (None, []):
            raise ValueError(f"the check {self.check} needs {setting}")
        return self

    @model_validator(mode="after")
    def _has_a_valid_pattern(self) -> Self:
        if self.pattern is None:
            return self

        try:
            compile_pattern(self.pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from error
        return self

    @model_validator(mode="after")
    def _has_a_valid_schema(self) -> Self:
        if self.json_schema is None:
            return self

        if storable(self.json_schema, set()) != self.json_schema:
            raise ValueError("the JSON schema holds NaN, Infinity, NUL or half a character")
        error = schema_error(self.json_schema)
        if error:
            raise ValueError(f"the JSON schema is not valid: {error}")
        return self


CHECK_SETTINGS = {
    "matches": "pattern",
    "avoids": "pattern",
    "one_of": "options",
    "one_answer": "options",
    "json_schema": "json_schema",
    "max_words": "limit",
    "few_turns": "limit",
    "right_or_unsure": "pattern",
}
"""The field of `CheckTerm` that each check needs, where it needs one."""

LABEL_FREE_TERMS = (CheckTerm, ConsensusTerm, JudgeTerm, RankTerm, WebhookTerm)
"""The kinds of term that can score any task that has no label."""

GROUP_TERMS = (ConsensusTerm, RankTerm)
"""The kinds of term that score a reply only beside the others of its group."""

Term = Annotated[
    ReferenceTerm
    | LearnedTerm
    | JudgeTerm
    | RankTerm
    | CheckTerm
    | WebhookTerm
    | GroundedTerm
    | ConsensusTerm,
    Field(discriminator="kind"),
]


def measured_by(term: Term) -> dict[str, Any]:
    """Return the settings that say what a term measures, whatever it is called and used for."""
    return term.model_dump(exclude={"name", "role", "weight", "examples", "drafted_from"})


class Rubric(BaseModel):
    """The terms that together give a reply its reward."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    terms: list[Term] = Field(max_length=MOST_TERMS)

    @model_validator(mode="after")
    def _can_be_trained_on(self) -> Self:
        names = {term.name for term in self.terms}
        if len(names) < len(self.terms):
            raise ValueError("each term needs a name of its own")
        if not any(term.role == "reward" for term in self.terms):
            raise ValueError("a rubric needs at least one term with the role reward")
        return self

    def terms_as_json(self) -> list[dict[str, Any]]:
        """Return the terms as they are stored, without the settings that have no value."""
        return [term.model_dump(exclude_none=True) for term in self.terms]

    @property
    def webhook_urls(self) -> list[str]:
        """Return the addresses that the rubric sends conversations to."""
        return [term.url for term in self.terms if isinstance(term, WebhookTerm)]

    @property
    def reference_term(self) -> ReferenceTerm:
        """Return the term that compares held-out references, even if none is in the reward."""
        for term in self.terms:
            if isinstance(term, ReferenceTerm):
                return term
        return ReferenceTerm(name="Reference", match="meaning")

    def independent_audits(self, trained_with: Sequence["Rubric"]) -> list[Term]:
        """Return the audit terms that training has not optimised, under any name or version."""
        trained_measures = []
        trained_criteria = []
        trained_on_grounding = False
        for rubric in (self, *trained_with):
            for term in rubric.terms:
                if term.role == "audit":
                    continue
                trained_measures.append(measured_by(term))
                if isinstance(term, JudgeTerm | RankTerm):
                    trained_criteria.append(term.criterion)
                # The learned term has the grounded score among its features.
                if isinstance(term, GroundedTerm | LearnedTerm):
                    trained_on_grounding = True

        audits: list[Term] = []
        for term in self.terms:
            if not isinstance(term, JudgeTerm | CheckTerm | WebhookTerm | GroundedTerm):
                continue
            if isinstance(term, GroundedTerm) and trained_on_grounding:
                continue
            if isinstance(term, JudgeTerm) and term.criterion in trained_criteria:
                continue
            if measured_by(term) not in trained_measures:
                audits.append(term)
        return audits


def default_rubric() -> Rubric:
    """Return the rubric that a new project starts with."""
    return Rubric(
        terms=[
            ReferenceTerm(name="Agrees with the reference", match="meaning"),
            LearnedTerm(name="Like the replies flagged good"),
            # It weighs less than the learned term, which knows the task. It leaves agents alone,
            # since a call can be grounded and still be the wrong step.
            GroundedTerm(name="Is supported by its input", weight=0.5, with_tools=False),
            CheckTerm(name="Does not repeat itself", role="penalty", check="no_repetition"),
        ]
    )
