"""Evaluation: online rules on live traffic, and the evaluator that has a candidate answer tasks."""
