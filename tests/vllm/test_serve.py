"""Backend `openai` against vLLM's own server, on loopback."""

import os
import subprocess
import sys

import numpy as np
import pytest

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.llm.openai_engine import OpenAIEngine
from graphreact_ray.reasoning.ports import Node
from tests.reasoning.fakes import follow
from tests.support import MODEL, background, descendants, free_port, is_listening, wait_until

pytestmark = pytest.mark.vllm


def test_a_trajectory_runs_on_vllm_serve(tmp_path):
    port, log = free_port(), tmp_path / "log"
    # This is the server behind `vllm serve`. That command fails here, since the CPU build has another package name.
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", f"--model={MODEL}"]
    command += ["--host=127.0.0.1", f"--port={port}"]
    command += ["--api-key=secret", "--dtype=float32", "--enforce-eager", "--max-model-len=2048"]
    command += ["--enable-prompt-tokens-details", "--distributed-executor-backend=uni"]
    variables = os.environ | {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    with log.open("w") as file, background(command, env=variables, stdout=file, stderr=subprocess.STDOUT) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            engine = OpenAIEngine(LLMConfig(model=MODEL, base_url=f"http://127.0.0.1:{port}/v1"), "secret")
            node = Node(0, "pea", "A green pea", "It is green, as green as grass.")
            answer, steps, _ = follow(
                "policy.name=paper", "policy.steps=1", "domain.label=colour", node=node, engine=engine
            )
        finally:
            for process in descendants("EngineCore"):
                process.kill()
    assert [step.action for step in steps] == ["think", "topological", "semantic", "predict"]
    assert all(step.generated_tokens > 0 and step.prompt_tokens > 30 for step in steps)
    assert len(np.unique(answer.probabilities.round(6))) == 3  # Without log-probabilities, two would be equal.
    assert answer.probabilities.sum() == pytest.approx(1)
