"""The hack watch, which notices a policy that is fooling its reward.

`signals.py` measures each step, `detectors.py` raises alarms from those measures, and
`suspects.py` picks the rollouts that show an alarm best.
"""
