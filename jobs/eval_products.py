"""Label and score ogbn-products: `python jobs/eval_products.py graph=GRAPH out=RUN [-c FILE] [key=value ...]`.

If GRAPH is not there, it is prepared first.
"""

from graphreact_ray.cli import job

if __name__ == "__main__":
    raise SystemExit(job("run", ["--config=products", "--prepare=ogbn-products"]))
