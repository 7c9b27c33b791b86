"""An answer stands until there is evidence against it. Accuracy is judged only on real answers."""

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.student.informative import most_typical
from graphreact_ray.student.trust import from_regularity, from_stated_doubt
from tests.reviewing import labels_of
from tests.student.worlds import CLASSES, CONSTANTS, World
from tests.support import real_source

RECORDED = "policy.teacher=recorded"


@pytest.mark.parametrize("each", [1, 2])
def test_answers_that_nothing_could_check_all_stand(tmp_path, each):
    """There are no edges, the names say nothing, and a class has too few nodes to learn it from."""
    classes = [f"k{number}" for number in range(300)]
    truth = dict(enumerate(classes * each))
    vectors = np.random.default_rng(0).normal(size=(len(truth), 16))
    vectors[300:] += vectors[: len(truth) - 300]
    nodes = {"id": list(truth), "text": [f"Thing number {node}." for node in truth]}
    graph = gr.prepare(nodes, tmp_path / "graph", classes=classes, embeddings=vectors)
    assert labels_of(gr.run(graph, tmp_path / "run", RECORDED, {"evidence.answers": truth})) == truth


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_found_out_only_with_enough_answers(seed):
    world = World(seed, 1)

    def evidence(classes, nodes=slice(400)):
        prior = world.nodes.prior
        return from_regularity(np.eye(CLASSES)[classes], [prior[nodes]], prior.mean(0), CONSTANTS.weighing)

    noise = world.rng.integers(CLASSES, size=400)
    assert evidence(world.truth[:400]) > 0 > -4 > max(evidence(noise), evidence(0 * noise))
    assert evidence(noise[:8], slice(8)) > 0
    of_one_class = np.flatnonzero(world.truth == 0)
    assert evidence(world.truth[of_one_class], of_one_class) > 0
    # Typical nodes are no fair sample, so a constant answer may name a class that has more than its share of them.
    leaning = np.append(np.arange(180), of_one_class[-20:])
    assert evidence(np.zeros(200, int), leaning) < -2


def test_only_a_stated_confidence_that_varies_with_the_difficulty_is_credited():
    is_easy = np.arange(40) % 2 == 0
    named = np.eye(4)[np.arange(40) % 4]

    def credit(confidence, rest=0.25):
        confidence = confidence[:, None]
        return from_stated_doubt(confidence * named + (1 - confidence) * rest, is_easy, CONSTANTS.weighing)

    assert credit(np.where(is_easy, 0.95, 0.6)) > 0
    assert credit(np.where(is_easy, 0.6, 0.95)) == credit(np.full(40, 0.9)) == 0
    assert credit(np.where(is_easy, 0.95, 0.6), rest=np.array([0.1, 0.2, 0.3, 0.4])) == 0


def test_typical_nodes_cover_the_classes_that_have_not_been_seen():
    world = World(0, 1)
    chosen = most_typical(world.features(slice(800)), world.features(slice(0)), CLASSES)
    assert sorted(world.truth[chosen]) == list(range(CLASSES))
    others = most_typical(world.features(slice(800)), world.features(chosen[:2]), CLASSES - 2)
    assert sorted(world.truth[[*chosen[:2], *others]]) == list(range(CLASSES))


def test_an_empty_text_with_no_neighbours_has_even_odds_and_one_with_neighbours_does_not(tmp_path):
    texts = {
        "fruit": ["a ripe apple", "yellow bananas", "a sweet pear"],
        "tools": ["a hammer", "wrench", "a power drill"],
    }
    rows = [(f"{name}{at}", text) for name, some in texts.items() for at, text in enumerate(some)]
    edges = [(f"{name}{at}", f"{name}{(at + 1) % 3}") for name in texts for at in range(3)]
    nodes = pd.DataFrame([*rows, ("alone", ""), ("linked", "")], columns=["id", "text"])
    edges += [("linked", f"tools{at}") for at in range(3)]
    graph = gr.prepare(nodes, tmp_path / "graph", edges=edges, classes=list(texts))
    run = gr.run(graph, tmp_path / "run", "policy.budget=0")
    found = run.to_pandas().set_index("node_id")
    assert found["confidence"]["alone"] == pytest.approx(0.5, abs=0.01)
    assert (found["label"]["linked"], found["confidence"]["linked"] > 0.6) == ("tools", True)
    assert gr.student(run, tmp_path / "student").probabilities([""])[0] == pytest.approx(0.5, abs=0.01)


@pytest.mark.slow
def test_a_real_guide_lifts_the_prior_and_a_real_teacher_is_not_overruled(tmp_path):
    source = real_source("debian")
    graph = gr.prepare(source, tmp_path / "graph")
    guided = gr.run(graph, tmp_path / "run", "policy.budget=0", f"evidence.descriptions={source}/guide.csv")
    assert guided.metrics["accuracy"] > 0.85
    settings = RECORDED, f"evidence.answers={source}/strong.parquet", "policy.budget=200", "policy.other=other"
    run = gr.run(graph, tmp_path / "taught", *settings, f"evidence.descriptions={source}/guide.csv")
    answered = run.to_pandas().dropna(subset="answer")
    assert (answered["label"] == answered["answer"]).mean() > 0.99
    assert run.metrics["accuracy"] > 0.915
