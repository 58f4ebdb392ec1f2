"""Rubrics and their versions, the judge, and the checks of both against reviewers and cheats."""
