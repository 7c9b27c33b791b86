import itertools

import networkx as nx
import numpy as np
import pytest

from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.graph.vectors import unit_rows
from graphreact_ray.strategies.cascade import names, prior, smoothing
from graphreact_ray.strategies.cascade.budget import round_size
from graphreact_ray.strategies.cascade.constants import CascadeConstants
from graphreact_ray.strategies.cascade.noise import class_similarity, remove_class_bias
from graphreact_ray.strategies.cascade.student import LabelledVectors, fit_student
from tests.graphs import store_graph

CLASSES, WIDTH = 6, 24
CONSTANTS = CascadeConstants()
NOTHING = LabelledVectors(np.zeros((0, WIDTH), np.float32), np.zeros(0, int))


@pytest.mark.parametrize("shards", [1, 3, 40])
def test_sharded_smoothing_equals_the_dense_formula(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(smoothing, "_BLOCK", 7)
    network, vectors = (
        nx.gnm_random_graph(30, 35, seed=shards),
        unit_rows(np.random.default_rng(0).normal(size=(30, 4))),
    )
    graph = store_graph(tmp_path, network, shards, vectors)
    graph.manifest.width = 4
    stores = [graph.text_space, *(VectorStore(graph.folder / f"hop{hop}", graph.manifest) for hop in range(2))]
    walk, expected = nx.to_numpy_array(network) + np.eye(30), vectors
    for before, after in itertools.pairwise(stores):
        for shard in range(shards):
            smoothing.smooth_shard(graph, shard, 0.8, before, after)
        expected = 0.2 * vectors + 0.8 * walk @ expected / walk.sum(1, keepdims=True)
    np.testing.assert_allclose(np.concatenate([stores[-1].vectors(s) for s in range(shards)]), expected, atol=1e-5)


def world(seed, name_noise):
    """Nodes in clusters, and a prior made from class vectors that are off by `name_noise`."""
    rng = np.random.default_rng(seed)
    centres, truth = rng.normal(size=(CLASSES, WIDTH)), rng.integers(CLASSES, size=2000)
    vectors = unit_rows(centres[truth] + rng.normal(0, 2, (len(truth), WIDTH)))
    meanings = None if name_noise is None else unit_rows(centres + rng.normal(0, name_noise, centres.shape))
    text = prior.text_scores(vectors, meanings, np.zeros((len(truth), CLASSES), np.float32), CONSTANTS.prior)
    similarity = class_similarity(meanings, CLASSES, CONSTANTS.noise)
    return rng, truth, vectors, text, prior.fit_prior(text, vectors, similarity, CONSTANTS.prior)


def accuracy_after(right, seed, name_noise):
    rng, truth, vectors, _, start = world(seed, name_noise)
    answers = np.where(rng.random(200) < right, truth[:200], rng.choice([0, 0, 0, 1, 2], 200))
    student, noise = fit_student(start, vectors[:200], np.eye(CLASSES)[answers], NOTHING, CONSTANTS)
    return (*((model.scores(vectors).argmax(1) == truth).mean() for model in (start, student)), noise.right)


@pytest.mark.parametrize("seed", range(3))
def test_a_useless_llm_does_no_harm_and_a_good_one_helps(seed):
    before, after, noise = accuracy_after(0, seed, 1)
    assert noise < 0.2
    assert after > before - 0.02
    before, after, noise = accuracy_after(0.8, seed, None)
    assert noise > 0.5
    assert after > 0.65 > 0.3 > before


def test_a_model_that_is_unsure_of_itself_gets_little_trust():
    _, truth, vectors, _, start = world(0, 1)
    sure = np.eye(CLASSES)[truth[:200]]
    trusts = [
        fit_student(start, vectors[:200], said, NOTHING, CONSTANTS)[1].right
        for said in (sure, 0.2 * sure + 0.8 / CLASSES)
    ]
    assert trusts[0] > 0.5 > 0.1 > trusts[1]


def test_edges_are_trusted_only_where_neighbours_agree():
    rng, truth, vectors, text, _ = world(0, 1)

    def weight(classes):
        neighbours = [vectors[rng.choice(np.flatnonzero(truth == c), 3)].mean(0) for c in classes]
        return prior.smoothing_for(prior.edge_agreement(text, vectors, np.array(neighbours)), CONSTANTS.smoothing)

    assert (weight(truth), weight(rng.permutation(truth)), weight((truth + 1) % CLASSES)) == (0.9, 0, 0)


def test_a_class_bias_is_removed_but_an_uneven_truth_is_not():
    truth = np.repeat([0, 1, 2], [80, 10, 10])
    expected = np.eye(3)[truth] * 0.7 + 0.1
    assert (remove_class_bias(np.exp(np.eye(3)[truth] + [0, 0, 3]), expected, CONSTANTS.noise).argmax(1) == truth).all()
    wobble = np.random.default_rng(0).normal(0, 0.1, (100, 3))
    assert (remove_class_bias(np.exp(np.eye(3)[truth] + wobble), expected, CONSTANTS.noise).argmax(1) == truth).all()


def test_descriptions_add_words_to_a_class():
    matches = names.word_matches(["A1", "B2"], {"B2": "routing of packets"}, ["a packet", "nothing"])
    assert (matches > 0).tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize("seed", range(20))
def test_rounds_keep_to_their_budgets(seed):
    rng = np.random.default_rng(seed)
    nodes, tokens = rng.integers(300), rng.integers(500, 40_000)
    for policy in (PolicyConfig(budget=nodes), PolicyConfig(token_budget=tokens)):
        costs = np.zeros(0)
        while (size := round_size(policy, 1000, costs, CONSTANTS.rounds)) > 0:
            costs = np.append(costs, rng.integers(50, 150, size) + (0 if len(costs) else 200))
        assert len(costs) == nodes if policy.budget is not None else tokens - 350 < costs.sum() <= tokens
