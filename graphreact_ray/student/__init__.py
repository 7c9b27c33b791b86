"""The student: a classifier that learns from teachers and people, and labels every node. See `docs/method.md`."""
