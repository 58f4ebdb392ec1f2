"""The trainer: a supervised warm start, then GRPO.

`plan.py` decides what a run trains on, `run.py` carries the run out, and `loop.py` is one GRPO
step after another. Start with `loop.py`.
"""
