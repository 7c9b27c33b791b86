import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.audit.statistics.precision import RISK, Design, deepest_level, promise
from graphreact_ray.errors import ConfigError
from graphreact_ray.labels.space import LabelSpace
from tests.growing import NODES, TRUTH, prepare
from tests.reviewing import exported, read_rows


def test_probabilities_add_up_to_the_parents():
    top, middle, classes = LabelSpace(["A > x > 1", "A>x>2", "A > y", "B", "C > x"], separator=">").levels
    assert (top.classes, middle.classes) == (["A", "B", "C"], ["A > x", "A > y", "B", "C > x"])
    probabilities = np.array([[0.2, 0.2, 0.2, 0.3, 0.1], [0] * 5])
    np.testing.assert_allclose(top.decide(probabilities)[1], [0.6, 0])
    assert [level.decide(probabilities)[0].tolist() for level in (top, middle, classes)] == [
        [0, -1],
        [0, -1],
        [3, -1],
    ]


def test_promises_with_parents_hold_at_the_stated_risk():
    """Simulated labels, which are less often right than their confidence says."""
    rng = np.random.default_rng(0)
    confidence = np.sort(rng.uniform(0.2, 1, (2, 5000)), axis=0)[::-1]
    is_right = rng.random(5000) < confidence - 0.08
    precisions = []
    for _ in range(100):
        audited = rng.permutation(5000)[:300]
        threshold = promise(confidence[0], confidence[:, audited], is_right[:, audited], Design(0.7)).threshold
        levels = deepest_level(confidence, threshold or np.inf)
        precisions += [is_right[levels, np.arange(5000)][levels >= 0].mean()] if threshold else []
    assert len(precisions) > 80
    assert np.sum(np.array(precisions) < 0.7) <= 100 * RISK


def test_an_export_falls_back_to_the_parent(tmp_path):
    """Nothing tells the two kinds of red apart, nor the two kinds of blue."""
    coins = np.random.default_rng(1).choice([" > light", " > dark"], len(TRUTH))
    truth = TRUTH.where(TRUTH.isin(["green", "grey"]), TRUTH + coins)
    graph = prepare(tmp_path / "graph", NODES.assign(label=truth.to_numpy()), sorted(set(truth)))
    settings = {"policy.budget": 0, "evidence.labels": truth[:40]}
    run = gr.run(graph, tmp_path / "run", settings)
    gr.review(run, tmp_path / "audit.csv", 130, audit=True)
    gr.learn(run, truth[[row["id"] for row in read_rows(tmp_path / "audit.csv")]])

    def promised():
        rows = exported(run, tmp_path, 0.85)
        return rows[rows["accepted"] & (rows["source"] != "person")]

    flat = promised()
    top, bottom = gr.run(graph, run, settings, "policy.levels=>").metrics["levels"]
    assert top["accuracy"] > 0.95 > 0.85 > bottom["accuracy"] == run.metrics["accuracy"]
    assert bottom["audit"] == run.metrics["audit"]
    rows = promised()
    assert len(rows) > len(flat)
    assert {"red", "blue", "green"} <= set(rows["label"])
    assert np.mean([truth[node].startswith(label) for node, label in rows["label"].items()]) >= 0.85
    assert list(rows)[-5:] == ["accepted", "level_1", "level_1_confidence", "level_2", "level_2_confidence"]
    assert gr.export(run, tmp_path / "labels.csv", 0.85) == len(read_rows(tmp_path / "labels.csv"))
    assert "(level 1)" in gr.explain(run, "n299")
    gr.report(run, tmp_path / "report.html")
    assert "Accuracy by level" in (tmp_path / "report.html").read_text()
    with pytest.raises(ConfigError, match="No class name holds"):
        gr.run(graph, run, settings, "policy.levels=/")
