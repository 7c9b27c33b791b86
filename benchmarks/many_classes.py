"""Scoring 1,000 layered names by search, beside the whole tree, with a real model.

    python -m benchmarks.many_classes SOURCE TOP.txt MIDDLE.txt BOTTOM.txt [NODES] [SEED]

The names join the first ten lines of each file. The prompt does not list them, which leaves the model less sure.
"""

import asyncio
import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.llm.backends import CPU_MODEL
from graphreact_ray.llm.choices import ChoiceSearch, ChoiceTree
from graphreact_ray.llm.protocol import Passage, Prompt
from graphreact_ray.llm.transformers_engine import TransformersEngine

REPLY_START = "The category of this product is"
CALIBRATION_NODES = 32
Answers = dict[tuple[int, ...], np.ndarray]  # by a fork's path


async def at_every_fork(engine: TransformersEngine, tree: ChoiceTree, text: str) -> Answers:
    tokens = engine.encode(Prompt(("Product: ", Passage(text), "\nWhat is its category?"), REPLY_START), tree.depth)
    first, *others = (engine.next_token(tokens.then(fork.path), list(fork.branches)) for fork in tree.forks)
    results = [await first, *await asyncio.gather(*others)]
    return {fork.path: result.logprobs for fork, result in zip(tree.forks, results, strict=True)}


def searched(tree: ChoiceTree, answers: Answers, bias: np.ndarray | None) -> tuple[np.ndarray, int]:
    search = ChoiceSearch(tree, bias)
    requests = 0
    while forks := search.next_forks():
        for fork in forks:
            search.record(fork, answers[fork.path])
            requests += 1
    return search.scores, requests


def compare(tree: ChoiceTree, recorded: list[Answers]) -> None:
    whole = np.array([tree.scores(list(answers.values())) for answers in recorded])
    scores, requests = zip(*(searched(tree, answers, None) for answers in recorded), strict=True)
    same = (np.argmax(scores, 1) == whole.argmax(1)).mean()
    print(f"{np.mean(requests):.1f} requests of {len(tree.forks)}, the same class for {same:.1%} of {len(whole)}")
    bias = whole[:CALIBRATION_NODES].mean(0)
    scores, requests = zip(*(searched(tree, answers, bias) for answers in recorded), strict=True)
    same = (np.argmax(scores - bias, 1) == np.argmax(whole - bias, 1)).mean()
    print(f"less the class bias: {np.mean(requests):.1f} requests, the same class for {same:.1%}")


async def record(
    source: str, top: str, middle: str, bottom: str, nodes: str = "100", seed: str = "0"
) -> tuple[ChoiceTree, list[Answers]]:
    levels = [Path(file).read_text().splitlines()[:10] for file in (top, middle, bottom)]
    engine = TransformersEngine(LLMConfig(model=CPU_MODEL, gpus=0))
    tree = ChoiceTree(engine.tokenizer.spell(REPLY_START, tuple(map(" > ".join, itertools.product(*levels)))))
    rows = pd.read_parquet(Path(source) / "nodes.parquet").sample(int(nodes), random_state=int(seed))
    texts = (rows["title"].fillna("") + " " + rows["text"].fillna("")).str[:120]
    return tree, [await at_every_fork(engine, tree, text) for text in texts]


if __name__ == "__main__":
    compare(*asyncio.run(record(*sys.argv[1:])))
