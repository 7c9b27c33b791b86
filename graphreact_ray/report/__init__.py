"""Explaining a run to people: the report's page, and the reason for each label."""
