"""What a rubric says. Every term scores from 0 (fails) to 1 (passes), whatever its role."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import regex
from jsonschema import Draft202012Validator, SchemaError
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from learning.rewards.patterns import compiled
from learning.types import Task
from learning.types.json_values import storable

MIN_REFERENCES = 8
"""With fewer, the learned term scores nothing."""
Role = Literal["reward", "penalty", "veto", "audit"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]


class _Term(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Text = Field(max_length=60)
    role: Role = "reward"
    weight: float = Field(1.0, gt=0, le=100)


class ReferenceTerm(_Term):
    kind: Literal["reference"] = "reference"
    match: Literal["meaning", "exact", "overlap", "contains"] = "overlap"


class LearnedTerm(_Term):
    kind: Literal["learned"] = "learned"
    only_without_reference: bool = True

    def scores(self, task: Task) -> bool:
        return not (self.only_without_reference and task.reference.reply)


def can_fit_learned_term(tasks: Sequence[Task]) -> bool:
    """Say whether the labels are enough to tell good replies from bad ones."""
    references = [task.reference.text for task in tasks if task.reference.reply]
    faulted = any(task.reference.bad_replies for task in tasks)
    return len(references) >= MIN_REFERENCES and (faulted or len(set(references)) > 1)


class JudgeExample(BaseModel):
    """A reviewer's label, copied so that a version of the rubric never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    conversation: str
    reply: str
    verdict: Literal["good", "bad"]
    note: str = ""
    trace_id: str = ""


class RankTerm(_Term):
    kind: Literal["rank"] = "rank"
    criterion: Text


class WebhookTerm(_Term):
    kind: Literal["webhook"] = "webhook"
    url: Text = Field(max_length=500)

    @model_validator(mode="after")
    def _is_an_address(self) -> Self:
        if not regex.fullmatch(r"https?://[^\s/@]+(/\S*)?", self.url):
            raise ValueError(
                "the address must begin with http:// or https://, and hold no password"
            )
        return self


class JudgeTerm(_Term):
    kind: Literal["judge"] = "judge"
    criterion: Text
    choices: list[Text] = Field(["bad", "good"], min_length=2, description="From worst to best.")
    examples: list[JudgeExample] | None = Field(None, max_length=20)
    drafted_from: list[Text] | None = Field(
        None, max_length=100, description="Ids of traces, which calibration then leaves out."
    )

    @model_validator(mode="after")
    def _distinct_choices(self) -> Self:
        if len({choice.casefold() for choice in self.choices}) < len(self.choices):
            raise ValueError("the choices must differ from each other")
        return self


class CheckTerm(_Term):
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
    pattern: Text | None = None
    options: list[Text] | None = None
    json_schema: dict[str, Any] | None = None
    limit: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _has_its_setting(self) -> Self:
        setting = CHECK_SETTINGS.get(self.check)
        if setting and getattr(self, setting) in (None, []):
            raise ValueError(f"the check {self.check} needs {setting}")
        if storable(self.json_schema, set()) != self.json_schema:
            raise ValueError("the JSON schema holds NaN, Infinity, NUL or half a character")
        try:
            compiled(self.pattern or "")
            Draft202012Validator.check_schema(self.json_schema or {})
        except (regex.error, RecursionError, OverflowError) as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from error
        except SchemaError as error:
            raise ValueError(f"the JSON schema is not valid: {error.message}") from error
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

ANY_TASK = (CheckTerm, JudgeTerm, RankTerm, WebhookTerm)
"""The kinds that can score a task that has no label."""
Term = Annotated[
    ReferenceTerm | LearnedTerm | JudgeTerm | RankTerm | CheckTerm | WebhookTerm,
    Field(discriminator="kind"),
]


def substance(term: Term) -> dict[str, Any]:
    """What a term measures, whatever it is called and used for."""
    return term.model_dump(exclude={"name", "role", "weight", "examples", "drafted_from"})


class Rubric(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    terms: list[Term] = Field(max_length=50)

    @model_validator(mode="after")
    def _can_be_trained_on(self) -> Self:
        if len({term.name for term in self.terms}) < len(self.terms):
            raise ValueError("each term needs a name of its own")
        if not any(term.role == "reward" for term in self.terms):
            raise ValueError("a rubric needs at least one term with the role reward")
        return self

    @property
    def reference_term(self) -> ReferenceTerm:
        """How held-out references are compared, even where they are no part of the reward."""
        own = (term for term in self.terms if isinstance(term, ReferenceTerm))
        return next(own, ReferenceTerm(name="Reference", match="meaning"))

    def independent_audits(self, trained_with: Sequence["Rubric"]) -> list[Term]:
        """Audit terms that training has not optimised, under any name or rubric version."""
        known = [term for rubric in (self, *trained_with) for term in rubric.terms]
        trained = [substance(term) for term in known if term.role != "audit"]
        criteria = [it["criterion"] for it in trained if "criterion" in it]
        return [
            term
            for term in self.terms
            if isinstance(term, JudgeTerm | CheckTerm | WebhookTerm)
            and substance(term) not in trained
            and getattr(term, "criterion", None) not in criteria
        ]


def default_rubric() -> Rubric:
    return Rubric(
        terms=[
            ReferenceTerm(name="Agrees with the reference", match="meaning"),
            LearnedTerm(name="Like the replies flagged good"),
            CheckTerm(name="Does not repeat itself", role="penalty", check="no_repetition"),
        ]
    )
