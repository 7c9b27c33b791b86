"""Reading a stored run: explain, report, export and diagnostics."""
