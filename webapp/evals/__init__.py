"""Evaluation, of live traffic and of candidates.

An online eval, or `Rule`, scores traces with a rubric as they arrive (`scoring.py`). The overview
page shows its pass rate (`pass_rates.py`, `time_series.py`), and a drop raises an alert
(`alerts.py`).

The `Evaluator` has a candidate answer tasks as it is served (`evaluator.py`, `chat_requests.py`,
`best_of_n.py`). The gate, the leaderboard and every `CandidateJob` use it.
"""
