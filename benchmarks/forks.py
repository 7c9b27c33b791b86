"""The requests that one node's answer takes, beside scoring the whole tree of names, with a real model.

    python -m benchmarks.forks PRODUCTS_SAMPLE OGBN_PRODUCTS [NODES] [key=value ...]

The nodes are real products, and the classes are all 47 of ogbn-products. The settings name the model and the backend.
"""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from benchmarks.measures import with_interval
from benchmarks.sources import Tables
from graphreact_ray.datasets.ogb import class_names
from graphreact_ray.llm.backends import engine_factory
from graphreact_ray.llm.protocol import Choose
from graphreact_ray.llm.tokens import NextToken, Tokens
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates
from graphreact_ray.student.bias import remove_class_bias

CALIBRATION_NODES = 32


async def main(source: str, ogb: str, count: str = "200", *settings: str) -> None:
    config = gr.load_config(*settings)
    classes = tuple(class_names(Path(ogb)))
    rows = Tables.read(source).nodes.dropna(subset="label").sample(int(count), random_state=0).fillna("")
    prompts = Prompts(built_in_templates(), config, classes)
    nodes = [Node(0, row.id, row.title, row.text[: config.prompts.node_chars]) for row in rows.itertuples()]
    questions = [Choose(prompts.build("predict", node), classes) for node in nodes]
    engine = engine_factory(config.llm)(config.llm)
    ask, known, requests = engine.next_token, {}, []

    async def counted(tokens: Tokens, candidates: list[int]) -> NextToken:
        """The model answers each request once, and every row of the table uses that answer."""
        requests.append(key := tuple(tokens.ids))
        known[key] = known.get(key) or await ask(tokens, candidates)
        return known[key]

    async def scored(**changes: object) -> tuple[np.ndarray, float]:
        requests.clear()
        scores = [(await engine.answer(replace(question, **changes))).scores for question in questions]
        return np.array(scores), len(requests) / len(questions)

    def show(name: str, whole: np.ndarray, searched: np.ndarray, each: float) -> None:
        labels = [np.array(classes)[scores.argmax(1)] for scores in (whole, searched)]
        right = [with_interval((said == rows["label"]).mean(), len(rows)) for said in labels]
        print(f"| {name} | {each:.2f} | {right[0]} | {right[1]} | {(labels[0] == labels[1]).mean():.3f} |")

    engine.next_token = counted
    whole, each = await scored(exact=True)
    print(f"The whole tree takes {each:.0f} requests.")
    searched, each = await scored()
    show("the model's own probabilities", whole, searched, each)
    show("as a cascade's student corrects them", *(remove_class_bias(np.exp(s)) for s in (whole, searched)), each)
    bias = whole[:CALIBRATION_NODES].mean(0)
    searched, each = await scored(bias=bias)
    show("less the class bias", whole - bias, searched - bias, each)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
