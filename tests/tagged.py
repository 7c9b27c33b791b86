"""Nodes with any number of tags, and supplied vectors. Each tag is a direction, and the text names it."""

from operator import itemgetter

import numpy as np
import pandas as pd

import graphreact_ray as gr
from tests.reviewing import filled_review

TAGS = ["red", "green", "blue", "=grey"]
_rng = np.random.default_rng(0)
_has = _rng.random((400, len(TAGS))) < 0.35
TRUTH = pd.Series([set(np.array(TAGS)[row].tolist()) for row in _has], [f"n{number}" for number in range(len(_has))])
NODES = pd.DataFrame({"id": TRUTH.index, "labels": [sorted(tags) for tags in TRUTH]})
NODES["text"] = [f"It is {' and '.join(tags) or 'plain'}." for tags in NODES["labels"]]
NODES["embedding"] = list(np.pad(_has, [(0, 0), (0, 12)]) + np.eye(1, 16, 15) + _rng.normal(0, 0.15, (len(_has), 16)))


def prepare(folder):
    return gr.prepare(NODES, folder, classes=TAGS)


def tags_of(rows, column="labels"):
    return rows[column].map(set)


def fill_in(run, path, **options):
    return filled_review(run, path, TRUTH.map(lambda tags: "|".join(tags) or "(none)"), itemgetter("id"), **options)
