"""The names of what a cascade keeps in its run."""

FOLDER = "cascade"
SUMMARY, PRIOR, STUDENT, ANSWERS = "summary.json", "prior.safetensors", "student.safetensors", "answers.parquet"


def store_name(weight: float) -> str:
    return f"smoothed-{weight:g}"
