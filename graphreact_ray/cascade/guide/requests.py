"""The requests that ask a teacher to describe classes, or to revise their descriptions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphreact_ray.cascade.guide.corrections import Case
from graphreact_ray.execution.compute import Compute
from graphreact_ray.execution.job import Job
from graphreact_ray.llm.protocol import Generate, Prompt
from graphreact_ray.reasoning.ports import NO_TARGET, Node
from graphreact_ray.run.guide import Guide
from graphreact_ray.student.clusters import centres_of, k_means

_TOKENS_A_CLASS = 220  # This is enough for a description and six examples.
_CLASSES_A_REQUEST = 16  # The reply then stays under the 4,096 tokens that some providers allow.
_NAMES_SHOWN = 100
_NODES_SHOWN = 40
_NODES_CLUSTERED = 2000


@dataclass(frozen=True)
class GuideRequest:
    classes: list[str]  # the classes that the reply should describe
    request: Generate


def typical_nodes(compute: Compute) -> np.ndarray:
    """Retrieve the most central node of each of the graph's main clusters, so that every large kind is shown."""
    sample = np.random.default_rng(0).permutation(compute.graph.manifest.nodes)[:_NODES_CLUSTERED]
    vectors = compute.reader.vectors(sample)
    clusters = sorted(k_means(vectors, _NODES_SHOWN, seed=0, tries=1), key=len, reverse=True)
    return np.asarray(sample[centres_of(vectors, clusters)])


def to_describe(job: Job, compute: Compute, guide: Guide, classes: list[str]) -> list[GuideRequest]:
    prompts, described = job.prompts(), guide.descriptions
    texts = _texts(job, compute, compute.workers.call(typical_nodes, compute))
    requests = []
    for batch in _batches(job, classes):
        # A long list is shown around the wanted classes, since related classes tend to be listed together.
        first = np.clip(guide.classes.index(batch[0]) - _NAMES_SHOWN // 2, 0, max(0, len(guide.classes) - _NAMES_SHOWN))
        names = prompts.passage("; ".join(guide.classes[first : first + _NAMES_SHOWN]))
        wanted = [(name, prompts.passage(described[name]) if name in described else "") for name in batch]
        prompt = prompts.build("write_guide", NO_TARGET, texts, names=names, wanted=wanted)
        requests.append(_request(job, batch, prompt))
    return requests


def to_revise(job: Job, compute: Compute, guide: Guide, cases: list[Case]) -> list[GuideRequest]:
    prompts, described = job.prompts(), guide.descriptions
    texts = _texts(job, compute, np.array([case.remark.node for case in cases]))
    shown = [
        {
            "text": prompts.passage(text),
            "label": case.remark.label and prompts.passage(case.remark.label),
            "note": case.remark.note and prompts.passage(case.remark.note),
            "answer": prompts.passage(case.answer) if case.is_answered and case.confused else "",
        }
        for case, text in zip(cases, texts, strict=True)
    ]
    in_question = {name for case in cases for name in case.confused}
    confused = [name for name in guide.classes if name in in_question]
    listed = [
        (prompts.passage(name), prompts.passage(described.get(name, "")), name in guide.given) for name in confused
    ]
    requests = []
    for batch in _batches(job, confused):
        prompt = prompts.build("revise_guide", NO_TARGET, listed=listed, cases=shown, wanted=[(n, "") for n in batch])
        requests.append(_request(job, batch, prompt))
    return requests


def _request(job: Job, classes: list[str], prompt: Prompt) -> GuideRequest:
    return GuideRequest(classes, Generate(prompt, _TOKENS_A_CLASS * len(classes), multiline=job.plan.spec.lists_nodes))


def _batches(job: Job, classes: Sequence[str]) -> Iterator[list[str]]:
    """Divide the classes evenly among requests. A local model gets one at a time, since it writes one line."""
    fitting = job.plan.config.llm.context // (4 * _TOKENS_A_CLASS)
    size = int(np.clip(fitting, 1, _CLASSES_A_REQUEST)) if job.plan.spec.lists_nodes else 1
    for places in np.array_split(np.arange(len(classes)), -(-len(classes) // size)):
        yield [classes[place] for place in places]


def _texts(job: Job, compute: Compute, nodes: np.ndarray) -> list[str]:
    chars = job.plan.config.prompts.retrieved_chars
    return [Node(0, *record).start(chars) for record in compute.reader.records(nodes, chars + 1)]
