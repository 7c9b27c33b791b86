"""Label and score a product graph: `python jobs/eval_products.py graph=GRAPH out=RUN [-c FILE] [key=value ...]`."""

from graphreact_ray.cli import job

if __name__ == "__main__":
    raise SystemExit(job("run", presets=["products"]))
