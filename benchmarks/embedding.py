"""The embedder's speed and accuracy. A SOURCE is a folder of Parquet tables.

python -m benchmarks.embedding prepare SOURCE [NODES]    all of `prepare`, beside a sentence-transformers script
python -m benchmarks.embedding rivals SOURCE...          embedding alone, beside whichever rivals are installed
python -m benchmarks.embedding accuracy FOLDER SOURCE... a cascade on each kind of vector

The rivals are `fastembed` and `sentence-transformers[onnx,openvino]`.
In `accuracy`, true labels stand in for a teacher.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from benchmarks import rivals as others
from benchmarks.measures import true_table
from benchmarks.sources import Tables
from graphreact_ray.config.schema import ENGLISH_EMBEDDER
from graphreact_ray.embedders.embedder import STATIC, Embedder

TOKENS = 128
CHARS = 200_000  # of each source, in `rivals`
SEEDS = 3
KINDS = {
    "float32": "embedding.precision=float32",
    "int8": "embedding.precision=int8",
    "static": "embedding.model=static",
}
_SCRIPT = f"""import sys, pandas
from sentence_transformers import SentenceTransformer
model = SentenceTransformer({ENGLISH_EMBEDDER!r}, device="cpu")
model.max_seq_length = {TOKENS}
model.encode(pandas.read_parquet(sys.argv[1])["text"].tolist(), normalize_embeddings=True)"""


def prepare(source: str, count: str = "30000") -> None:
    whole = Tables.read(source)
    some = whole.without(whole.nodes["id"].sample(frac=1, random_state=0)[int(count) :])
    with tempfile.TemporaryDirectory() as scratch:
        some.write(Path(scratch, "source"))
        some.texts().to_frame("text").to_parquet(f"{scratch}/texts")
        script = ["-c", _SCRIPT, f"{scratch}/texts"]
        ours = ["-m", "graphreact_ray", "prepare", f"{scratch}/source", "--out", f"{scratch}/graph"]
        run = partial(subprocess.run, check=True, capture_output=True)
        seconds = [timed(run, [sys.executable, *words])[1] for words in (script, ours)]
    print(f"the script {seconds[0]:.0f} s, prepare {seconds[1]:.0f} s: {seconds[0] / seconds[1]:.2f} times as fast")


def timed(function: Callable, *arguments: object) -> tuple:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def rivals(*sources: str) -> None:
    """Each first embeds other texts, so that loading is not timed."""
    samples = []
    for source in sources:
        texts = Tables.read(source).texts().drop_duplicates().sample(frac=1, random_state=0).str[: 4 * TOKENS]
        count = int(texts.str.len().cumsum().searchsorted(CHARS))
        samples.append((texts[:count].tolist(), texts[-count // 4 :].tolist()))
    settings = {"model": ENGLISH_EMBEDDER, "max_tokens": TOKENS, "prefix": ""}
    ours = {name: settings | {"precision": name} for name in ("float32", "int8")}
    ours["static"] = ours["int8"] | {"model": STATIC + ENGLISH_EMBEDDER}
    makers = {name: lambda own=own: Embedder(own, device="cpu").embed for name, own in ours.items()}
    exact = []
    for name, make in (makers | others.makers(TOKENS, samples[0][1])).items():
        try:
            embed = make()
        except Exception as error:
            print(f"| {name} | cannot be loaded: {str(error).splitlines()[0][:150]} |", flush=True)
            continue
        cells = []
        for at, (texts, warm_up) in enumerate(samples):
            embed(warm_up)
            vectors, seconds = timed(embed, texts)
            exact += [vectors] * (name == "float32")
            cosines = (vectors * exact[at]).sum(1) / np.linalg.norm(vectors, axis=1)
            cells.append(f"{len(texts) / seconds:,.0f} | {cosines.mean():.3f}")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def accuracy(folder: str, *sources: str) -> None:
    rows = []
    for source in sources:
        row = []
        for kind, setting in KINDS.items():
            place = f"{folder}/{Path(source).name}-{kind}"
            graph = gr.prepare(source, place, setting)
            teacher = {"policy.teacher": "recorded", "evidence.answers": true_table(graph), "policy.budget": 200}
            taught = [gr.run(graph, f"{place}-{seed}", teacher, f"select.seed={seed}") for seed in range(SEEDS)]
            free = gr.run(graph, f"{place}-free", "policy.budget=0").metrics
            row.append([free["accuracy"], np.mean([run.metrics["accuracy"] for run in taught])])
        rows.append(np.transpose(row).ravel())
        print(
            f"| `{Path(source).name}` | {free['scored']:,} |", " | ".join(f"{x:.3f}" for x in rows[-1]), "|", flush=True
        )
    print("| mean | |", " | ".join(f"{x:.3f}" for x in np.mean(rows, 0)), "|")


if __name__ == "__main__":
    {"prepare": prepare, "rivals": rivals, "accuracy": accuracy}[sys.argv[1]](*sys.argv[2:])
