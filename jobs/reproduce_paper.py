"""Every table of the paper: `python jobs/reproduce_paper.py out=FOLDER [graph=GRAPH ...] [key=value ...]`.

Without `graph=`, the paper's six graphs are prepared in FOLDER.
"""

from graphreact_ray.cli import job

EXPERIMENTS = "sweep.experiments=main,ablation,search,steps,neighbours,similar,wording"
GRAPHS = ["cora70", "pubmed", "children", "history", "photo", "sports"]

if __name__ == "__main__":
    raise SystemExit(job("sweep", ["--config=paper", EXPERIMENTS], GRAPHS))
