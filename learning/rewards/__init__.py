"""Turns a reply into a reward.

`terms` says what a rubric holds, and `grader` combines the terms' scores. Each kind of term is
scored by its own module: `reference`, `check`, `judge`, `rank`, `webhook` and `reward_model`.
"""
