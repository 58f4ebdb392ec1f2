"""Evaluation, of live traffic and of candidates.

An online eval, or `Rule`, scores traces as they arrive (`scoring.py`), with a rubric
(`rubric_scorer.py`) or by what users wrote next (`next_message_scorer.py`, `calibration.py`). The
overview page shows its pass rate (`overview.py`, `pass_rates.py`, `time_series.py`), and a drop
raises an alert (`alerts.py`).

The `Evaluator` has a candidate answer tasks as it is served (`evaluator.py`, `chat_requests.py`,
`best_of_n.py`). The gate, the leaderboard and every `CandidateJob` use it.
"""
