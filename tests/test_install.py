"""The demo, with a smaller real LLM and the package's own local Ray, from a wheel outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import MODEL, ROOT


@pytest.mark.slow
def test_demo_runs_from_a_wheel(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT], check=True)
    assert (site / "graphreact_ray" / "conf" / "laptop.yaml").exists()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [
        site / "bin" / "graphreact",
        "demo",
        f"llm.model={MODEL}",
        "llm.dtype=auto",
        "policy.sure=1",
        "select.limit=6",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=variables | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert all(action in done.stdout for action in ("think", "topological", "semantic", "refine", "predict"))
    assert all(part in done.stdout for part in ("== The guide", "Pans, knives", "reads a neighbourhood once"))
    metrics = json.loads((tmp_path / "graphreact-demo" / "run" / "metrics.json").read_text())
    assert (metrics["nodes"], metrics["failed"]) == (6, 0)
    assert metrics["accuracy"] >= 0.5
    assert metrics["cached_tokens"] > 0
    assert "What to do next" in (tmp_path / "graphreact-demo" / "report.html").read_text()


@pytest.mark.slow
def test_the_gpu_benchmark_needs_only_torch():
    blocked = "import sys; sys.modules.update(ray=None, faiss=None, openvino=None); import benchmarks.gpu"
    assert subprocess.run([sys.executable, "-c", blocked], cwd=ROOT).returncode == 0
