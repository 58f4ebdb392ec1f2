"""The live A/B test, and the holdback after a promotion. Each is an `Experiment`.

1. `assignment.py` puts each user or conversation, called a unit, into an arm. The gateway calls it.
2. `units.py` reads the calls that the gateway recorded, and adds each unit to the statistics once.
   A unit's value comes from `ratings.py`, or from the audit terms, which a job scores
   when `grading_schedule.py` says so.
3. `decision.py` holds those statistics, and the rule that decides the test. `guardrails.py` is the
   part that watches errors, latency, length, tool calls and vetoes.
4. `progress.py` turns that into a `GateDecision`, and widens a test that has shown no harm.
"""
