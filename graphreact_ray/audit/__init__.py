"""Audits: a person labels a random sample, which measures a run and can certify its precision or recall."""
