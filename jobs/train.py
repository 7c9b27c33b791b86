"""Train graph tokens: `python jobs/train.py graph=GRAPH [graph=GRAPH ...] out=CHECKPOINT [key=value ...]`."""

from graphreact_ray.cli import job

if __name__ == "__main__":
    raise SystemExit(job("train"))
