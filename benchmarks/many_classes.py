"""The search that scores many class names with few requests, beside scoring their whole tree, with a real model."""

import asyncio
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from benchmarks.shared.figures import print_row, share_right
from benchmarks.shared.graphs import Source
from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.datasets.ogb import class_names
from graphreact_ray.llm.backends import CPU_MODEL, engine_factory
from graphreact_ray.llm.choices import ChoiceSearch, ChoiceTree
from graphreact_ray.llm.protocol import Passage, Prompt
from graphreact_ray.llm.tokens import NextToken, Tokens
from graphreact_ray.llm.transformers_engine import TransformersEngine
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates
from graphreact_ray.student.bias import remove_class_bias

CALIBRATION_NODES = 32
REPLY_START = "The category of this product is"
# The class names form a tree of tokens. This holds the model's log-probabilities at each fork, by the fork's path.
ForkScores = dict[tuple[int, ...], np.ndarray]


async def forks(products_sample: Source, ogbn_products: Path, nodes: int = 200, *settings: str) -> None:
    """Count the requests that one node's answer takes, with real products and all 47 classes of ogbn-products.

    OGBN_PRODUCTS is a folder in OGB's layout. SETTINGS are key=value, and name the model and the backend.
    """
    config = gr.load_config(*settings)
    classes = tuple(class_names(ogbn_products))
    rows = products_sample.nodes.dropna(subset="label").sample(nodes, random_state=0).fillna("")
    prompts = Prompts(built_in_templates(), config, classes)
    targets = [gr.Node(0, row.id, row.title, row.text[: config.prompts.node_chars]) for row in rows.itertuples()]
    questions = [gr.Choose(prompts.build("predict", node), classes) for node in targets]
    engine = engine_factory(config.llm)(config.llm)
    ask, known, requests = engine.next_token, {}, []

    async def counted(tokens: Tokens, candidates: list[int]) -> NextToken:
        """The model answers each request once, and every row of the table uses that answer."""
        requests.append(key := tuple(tokens.ids))
        known[key] = known.get(key) or await ask(tokens, candidates)
        return known[key]

    async def scored(**changes: object) -> tuple[np.ndarray, float]:
        """Return each node's class scores, and the mean number of requests for a node."""
        requests.clear()
        scores = [(await engine.answer(replace(question, **changes))).scores for question in questions]
        return np.array(scores), len(requests) / len(questions)

    def show(name: str, whole: np.ndarray, searched: np.ndarray, requests_a_node: float) -> None:
        labels = [np.array(classes)[scores.argmax(1)] for scores in (whole, searched)]
        right = [share_right(rows["label"] == said) for said in labels]
        print_row(name, f"{requests_a_node:.2f}", *right, (labels[0] == labels[1]).mean())

    engine.next_token = counted
    whole, requests_a_node = await scored(exact=True)
    print(f"The whole tree takes {requests_a_node:.0f} requests.")
    searched, requests_a_node = await scored()
    show("the model's own probabilities", whole, searched, requests_a_node)
    corrected = (remove_class_bias(np.exp(scores)) for scores in (whole, searched))
    show("as a cascade's student corrects them", *corrected, requests_a_node)
    bias = whole[:CALIBRATION_NODES].mean(0)
    searched, requests_a_node = await scored(bias=bias)
    show("less the class bias", whole - bias, searched - bias, requests_a_node)


async def layered(source: Source, top: Path, middle: Path, bottom: Path, nodes: int = 100, seed: int = 0) -> None:
    """Count the requests that 1,000 layered names take, and how often the search finds the whole tree's likeliest.

    The names join the first ten lines of the files TOP, MIDDLE and BOTTOM. The prompt does not list them, which leaves
    the model less sure.
    """
    levels = [file.read_text().splitlines()[:10] for file in (top, middle, bottom)]
    engine = TransformersEngine(LLMConfig(model=CPU_MODEL, gpus=0))
    tree = ChoiceTree(engine.tokenizer.spell(REPLY_START, tuple(map(" > ".join, itertools.product(*levels)))))
    rows = source.nodes.sample(nodes, random_state=seed)
    texts = (rows["title"].fillna("") + " " + rows["text"].fillna("")).str[:120]
    _compare(tree, [await _at_every_fork(engine, tree, text) for text in texts])


async def _at_every_fork(engine: TransformersEngine, tree: ChoiceTree, text: str) -> ForkScores:
    tokens = engine.encode(Prompt(("Product: ", Passage(text), "\nWhat is its category?"), REPLY_START), tree.depth)
    first, *others = (engine.next_token(tokens.then(fork.path), list(fork.branches)) for fork in tree.forks)
    results = [await first, *await asyncio.gather(*others)]
    return {fork.path: result.logprobs for fork, result in zip(tree.forks, results, strict=True)}


def _search(tree: ChoiceTree, answers: ForkScores, bias: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Replay the search on recorded scores, and return the class scores and the number of requests."""
    search = ChoiceSearch(tree, bias)
    requests = 0
    while forks := search.next_forks():
        for fork in forks:
            search.record(fork, answers[fork.path])
            requests += 1
    return search.scores, requests


def _compare(tree: ChoiceTree, recorded: list[ForkScores]) -> None:
    whole = np.array([tree.scores(list(answers.values())) for answers in recorded])
    scores, requests = zip(*(_search(tree, answers, None) for answers in recorded), strict=True)
    same = (np.argmax(scores, 1) == whole.argmax(1)).mean()
    print(f"{np.mean(requests):.1f} requests of {len(tree.forks)}, the same class for {same:.1%} of {len(whole)}")
    bias = whole[:CALIBRATION_NODES].mean(0)
    scores, requests = zip(*(_search(tree, answers, bias) for answers in recorded), strict=True)
    same = (np.argmax(scores - bias, 1) == np.argmax(whole - bias, 1)).mean()
    print(f"less the class bias: {np.mean(requests):.1f} requests, the same class for {same:.1%}")
