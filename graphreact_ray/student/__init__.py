"""Who generalises: the student interface, what a student sees, and the built-in one. `docs/method.md` has the sums."""
