import csv
import os

import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.commands.sweep.command import variants_of
from graphreact_ray.errors import ConfigError
from graphreact_ray.run.scoring import paired_p_value
from tests.scripted import ScriptedEngine, read_log
from tests.support import CLASSES, colour_source


@pytest.mark.slow
def test_a_sweep_shares_one_engine_and_resumes(cluster, embed, tmp_path):
    source = colour_source(tmp_path / "source", 40)
    vectors = embed([f"{row['title']}. {row['text']}" for row in pq.read_table(source / "nodes.parquet").to_pylist()])
    supplied = "embedding.made_supplied=true"
    graph = gr.prepare(source, tmp_path / "history", supplied, embeddings=vectors)
    documents = {"id": [7, 8], "text": ["Red things", "Tax law"]}
    corpus = gr.prepare(
        documents, tmp_path / "corpus", supplied, "source.corpus=true", embeddings=embed(documents["text"])
    ).folder

    def engine(config):
        (tmp_path / f"engine-{os.getpid()}").touch()
        return ScriptedEngine(log=tmp_path / "asked")

    settings = [
        "sweep.experiments=search",
        "sweep.seeds=0,1",
        "select.limit=6",
        "calibration.nodes=0",
        "policy.steps=2",
    ]
    settings += [
        f"policy.corpus={corpus}",
        {"sweep.variants": {"=sure": {"policy.name": "adaptive", "policy.lead": 1e9}}},
    ]
    rows = gr.sweep(graph, tmp_path / "out", *settings, engine=engine)
    names = ["GraphReAct", "Search instead", "no-LLM baseline", "=sure", "no-LLM baseline"]
    assert [(row["variant"], row["seeds"]) for row in rows] == [(name, 2) for name in names]
    assert (rows[0]["accuracy"], rows[0]["published"], rows[1]["p"]) == (1, 0.645, 1)
    assert rows[2]["accuracy"] > 0.8
    assert "| Search instead | 1.000 |" in (tmp_path / "out/results.md").read_text()
    assert list(csv.DictReader((tmp_path / "out/results.csv").read_text().splitlines()))[3]["variant"] == "'=sure"
    searched = gr.Run.open(next((tmp_path / "out/history").glob("*corpus*")))
    assert ["7", "8"] in searched.traces()["documents"].to_pylist()
    asked = read_log(tmp_path / "asked")
    assert gr.sweep(graph, tmp_path / "out", *settings, engine=engine) == rows
    assert (read_log(tmp_path / "asked"), len(list(tmp_path.glob("engine-*")))) == (asked, 1)


def test_equal_variants_share_a_run_and_seeds_need_a_sample():
    everything = "sweep.experiments=main,ablation,search,steps,neighbours,similar,wording,policies"
    variants = {(v.experiment, v.name): list(v.runs) for v in variants_of(gr.load_config(everything))}
    assert variants["main", "GraphReAct"] == variants["steps", "K = 4"] != variants["steps", "K = 2"]
    assert (len(variants["main", "GraphReAct"]), len(variants["policies", "cascade"])) == (1, 3)
    with pytest.raises(ConfigError, match="Did you mean ablation"):
        variants_of(gr.load_config("sweep.experiments=ablaton"))


def test_the_paired_test():
    assert (paired_p_value(0, 0), paired_p_value(0, 6)) == (1, pytest.approx(2 / 64))


def test_the_ceiling_is_scored_on_nodes_that_it_did_not_learn_from(colours, tmp_path):
    free, ceiling = gr.sweep(colours, tmp_path, "sweep.experiments=ceiling", {"policy.classes": CLASSES[::-1]})
    assert (free["scored"], ceiling["variant"], ceiling["scored"]) == (120, "supervised GraphSAGE", 80)
    assert ceiling["accuracy"] > 0.9
