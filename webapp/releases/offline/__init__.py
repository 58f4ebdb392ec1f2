"""The offline comparison: both candidates on the same held-out tasks.

`comparison.compare_offline` runs it from top to bottom:

1. `held_out.py` chooses the tasks, and `cases.py` has both candidates answer them.
2. `sanity_checks.py` stops the comparison if the serving or the measure is broken.
3. `scoring.py` scores the replies, and `measures.py` sums up the scores with intervals.
4. `decision.py` says what follows from the measures.
"""
