"""The statistical tests behind promises. They take arrays, and know nothing of runs."""
