"""Notices a policy that is fooling its reward."""
