"""The stored run: its plan, manifest, parts, resume and scoring."""
