"""Audits: drawing a random sample, judging a run on it, and what can then be promised."""
