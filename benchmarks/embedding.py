"""The embedder's speed and accuracy. A source is a folder of Parquet tables."""

from functools import partial
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from benchmarks.shared.figures import print_row
from benchmarks.shared.graphs import NO_LLM, Source, scratch_folder, truth_of
from benchmarks.shared.rival_embedders import Embed, rival_loaders
from benchmarks.shared.usage import command_seconds, graphreact_command, python_command, timed
from graphreact_ray.config.schema import ENGLISH_EMBEDDER
from graphreact_ray.embedders.embedder import STATIC, Embedder

TOKENS = 128
TIMED_CHARS = 200_000  # `rivals` embeds this many characters of each source.
SEEDS = range(3)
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


def prepare(source: Source, nodes: int = 30_000) -> None:
    """Time all of `prepare` on a sample of the nodes, beside a script that only calls sentence-transformers."""
    sample = source.without(source.nodes["id"].sample(frac=1, random_state=0)[nodes:])
    with scratch_folder() as folder:
        sample.write(folder / "source")
        sample.texts().to_frame("text").to_parquet(folder / "texts")
        script = command_seconds(python_command("-c", _SCRIPT, folder / "texts"))
        ours = command_seconds(graphreact_command("prepare", folder / "source", "--out", folder / "graph"))
    print(f"the script {script:.0f} s, prepare {ours:.0f} s: {script / ours:.2f} times as fast")


def rivals(*sources: Source) -> None:
    """Time the embedding alone, beside whichever rivals are installed, and compare the vectors with float32's.

    The rivals are `fastembed` and `sentence-transformers[onnx,openvino]`. Each embedder first embeds other texts, so
    that loading is not timed.
    """
    samples = [_timed_and_warm_up_texts(source) for source in sources]
    loaders = {
        "float32": partial(_own_embedder, ENGLISH_EMBEDDER, "float32"),
        "int8": partial(_own_embedder, ENGLISH_EMBEDDER, "int8"),
        "static": partial(_own_embedder, STATIC + ENGLISH_EMBEDDER, "int8"),
    }
    exact = []
    for name, load in (loaders | rival_loaders(TOKENS, samples[0][1])).items():
        try:
            embed = load()
        except Exception as error:
            print_row(name, f"cannot be loaded: {str(error).splitlines()[0][:150]}")
            continue
        cells = []
        for number, (texts, warm_up) in enumerate(samples):
            embed(warm_up)
            vectors, seconds = timed(embed, texts)
            if name == "float32":
                exact.append(vectors)
            cosines = (vectors * exact[number]).sum(1) / np.linalg.norm(vectors, axis=1)
            cells += [f"{len(texts) / seconds:,.0f}", float(cosines.mean())]
        print_row(name, *cells)


def _timed_and_warm_up_texts(source: Source) -> tuple[list[str], list[str]]:
    texts = source.texts().drop_duplicates().sample(frac=1, random_state=0).str[: 4 * TOKENS]
    count = int(texts.str.len().cumsum().searchsorted(TIMED_CHARS))
    return texts[:count].tolist(), texts[-count // 4 :].tolist()


def _own_embedder(model: str, precision: str) -> Embed:
    return Embedder({"model": model, "max_tokens": TOKENS, "prefix": "", "precision": precision}, device="cpu").embed


def accuracy(folder: Path, *sources: Path) -> None:
    """Run a cascade on each kind of vector, with no answers and with 200. True labels stand in for the teacher."""
    rows = []
    for source in sources:
        free, taught = [], []
        for kind, setting in KINDS.items():
            place = f"{folder}/{source.name}-{kind}"
            graph = gr.prepare(source, place, setting)
            teacher = {"policy.teacher": "recorded", "evidence.answers": truth_of(graph), "policy.budget": 200}
            runs = [gr.run(graph, f"{place}-{seed}", teacher, f"select.seed={seed}") for seed in SEEDS]
            taught.append(np.mean([run.metrics["accuracy"] for run in runs]))
            metrics = gr.run(graph, f"{place}-free", NO_LLM).metrics
            free.append(metrics["accuracy"])
        rows.append(free + taught)
        print_row(f"`{source.name}`", f"{metrics['scored']:,}", *rows[-1])
    print_row("mean", "", *np.mean(rows, 0))
