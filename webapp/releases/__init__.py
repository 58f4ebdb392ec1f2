"""The gate, which decides whether a challenger replaces the champion.

A `Release` is one challenger's way through these stages. Each stage returns a `GateDecision`: the
release's next status, the reason, and the evidence.

1. Opening, in `actions.open_release`. The project's rule (`rule.py`) is copied into the release,
   so that nobody can choose it after seeing the data.
2. The offline comparison, in `offline/`. Both candidates answer the pinned cases (`pins.py`) and
   held-out tasks, and are scored by signals that training did not optimise.
3. The shadow stage, in `shadow.py`, if the rule asks for it. The challenger answers live requests
   too, and nobody gets its replies. Reviewers can compare them (`blind_review.py`). An admin
   starts the next stage, unless the rule promotes automatically.
4. The live A/B test, in `live/`. Users are split between the two candidates, until the metric or a
   guardrail decides.
5. Promotion, in `actions.promote`, by an admin or automatically. The challenger is then champion.
6. The holdback, in `live/` again, if the rule asks for it. A few users stay on the old champion,
   and `actions.roll_back` brings it back if the new one proves worse.

    OFFLINE --> SHADOW --> LIVE --> PASSED --> PROMOTED --> ROLLED_BACK
       |          |         |
       +----------+---------+--> REJECTED, INCONCLUSIVE or FAILED

An admin can stop an open release (STOPPED), or override the gate with a reason.
A release that is for offline only stops too, where it would otherwise go on to stage 3.

`status.py` explains each status. `stages.py` has the changes that the gate makes by itself, and
`actions.py` those that an admin can ask for. All go through `transitions.change_status`. A job runs
the offline comparison. After that, `tasks.advance_releases` calls `stages.advance_release` every
few seconds. `evidence.py` has the records of what each stage measured.
"""
