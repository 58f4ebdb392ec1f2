"""Turns a reply into a reward.

`terms` says what a rubric holds, and `grader` combines the terms' scores. Each kind of term is
scored by its own module: `reference`, `check`, `judge`, `rank`, `webhook` and `reward_model`.
In training, `group_judging` scores all the `judge` and `rank` terms of a group together.
"""
