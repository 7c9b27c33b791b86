"""Check the GPU paths on a machine that has a GPU: `python jobs/check_gpu.py [key=value ...]`.

It takes a few minutes, with the sample catalogue and a small model. Each check prints a line, and the exit status is 1
if one fails. With `llm.gpus=0` it runs the same steps on a CPU.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from graphreact_ray.cli.terminal import run_command
from graphreact_ray.commands.demo import write_sample
from graphreact_ray.errors import RunError
from graphreact_ray.llm.backends import CPU_MODEL
from graphreact_ray.retrieval.index import IndexShard
from graphreact_ray.runtime.connection import connect
from graphreact_ray.runtime.console import show
from graphreact_ray.runtime.gpu_driver import check_driver
from graphreact_ray.storage import Folder

SETTINGS = ["products", f"llm.model={CPU_MODEL}", "llm.gpus=1", "llm.max_replicas=1", "llm.context=2048"]
LABELLING = ["policy.name=glimpse", "select.limit=8", "calibration.nodes=0"]
TRAINING = ["train.split=null", "train.lora_rank=4", "train.encoder_steps=4", "train.steps=4", "train.workers=1"]
MOST_DIFFERENCE = 0.1  # in a probability; half precision alone gives a few hundredths


class Checks:
    def __init__(self, folder: Path, config: gr.Config) -> None:
        self._folder = folder
        self._config = config
        write_sample(Folder(folder / "source"))
        self._graph = gr.prepare(folder / "source", folder / "graph", config, "index.kind=ivf", "index.lists=2")

    def vllm(self) -> str:
        """Its trajectories search the index, so FAISS also runs beside vLLM on one card."""
        return self._against_transformers("plain")

    def graph_tokens_with_lora(self) -> str:
        checkpoint = gr.train(self._graph, self._folder / "checkpoint", self._config, *TRAINING)
        return self._against_transformers("tuned", f"llm.checkpoint={checkpoint.folder}")

    def faiss(self) -> str:
        store = self._graph.text_space
        on_cpu = IndexShard(store, 0, self._config.index)
        on_gpu = IndexShard(store, 0, self._config.index, gpus=lambda: [0])
        if self._config.llm.gpus and not on_gpu.is_on_gpu:
            raise RunError("The index stayed on the CPU. Replace faiss-cpu with faiss-gpu.")
        queries = np.array(store.vectors(0))
        expected, expected_nodes = on_cpu.search(queries, 4)
        found, found_nodes = on_gpu.search(queries, 4)
        if np.abs(found - expected).max() > 0.01:
            raise RunError("The cosines differ from the CPU index's.")
        return f"{(found_nodes == expected_nodes).mean():.0%} of the similar nodes are the CPU index's"

    def _against_transformers(self, name: str, *settings: str) -> str:
        def probabilities(backend: str) -> np.ndarray:
            out = self._folder / f"{name}-{backend}"
            run = gr.run(self._graph, out, self._config, *LABELLING, *settings, f"llm.backend={backend}")
            if run.metrics["failed"]:
                raise RunError(f"On {backend}: {run.predictions()['error'].drop_null()[0]}")
            return np.array(run.predictions()["probabilities"].to_pylist())

        difference = np.abs(probabilities("vllm") - probabilities("transformers")).max()
        finding = f"vLLM's probabilities differ from transformers' by at most {difference:.3f}"
        if difference > MOST_DIFFERENCE:
            raise RunError(finding)
        return finding


def passes(check: Callable[[], str]) -> bool:
    try:
        show(f"passed  {check.__name__}: {check()}")
    except gr.GraphReActError as error:
        show(f"FAILED  {check.__name__}: {error}")
        return False
    return True


def main() -> None:
    config = gr.load_config(*SETTINGS, *sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder, connect(config.ray.replace(dashboard=True)):
        checks = Checks(Path(folder), config)
        results = [passes(check) for check in (check_driver, checks.vllm, checks.graph_tokens_with_lora, checks.faiss)]
    if not all(results):
        raise RunError(f"{results.count(False)} of {len(results)} checks failed.")


if __name__ == "__main__":
    raise SystemExit(run_command(main))
