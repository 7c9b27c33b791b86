"""The stored run: its plan, manifest, parts, evidence, resume, scoring and migrations."""
