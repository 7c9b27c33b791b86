"""The labelled prompts that the projector is tuned on. They come from the template that inference uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphreact_ray.config.schema import Config, SelectConfig, TrainConfig
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import UNLABELLED, Graph, VectorStore
from graphreact_ray.graph.reader import GraphClient
from graphreact_ray.llm.protocol import Prompt
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.prompts import Prompts
from graphreact_ray.run.plan import select_nodes
from graphreact_ray.runtime.coroutines import block_on

_WORDINGS: tuple[Callable[[str], str], ...] = (
    str.lower,
    str.capitalize,
    lambda name: name.replace(" and ", " & ") if " and " in name else name.replace(" & ", " and "),
    lambda name: f"General, {name}",
    lambda name: f"{name} Topics",
)


def split_labelled(graph: Graph, settings: TrainConfig) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation nodes. A graph without a validation split gives up a tenth of its training nodes."""
    labelled = graph.true_labels() != UNLABELLED
    splits = graph.manifest.splits

    def nodes_of(split: str | None) -> np.ndarray:
        nodes = select_nodes(graph, SelectConfig(split=split))
        return np.random.default_rng(0).permutation(nodes[labelled[nodes]])

    training = nodes_of(settings.split if splits else None)
    named = settings.validation_split or next((s for s in ("val", "valid", "validation") if s in splits), None)
    validation = nodes_of(named) if named and splits else training[: max(1, len(training) // 10)]
    training = training[~np.isin(training, validation)]
    if not len(training) or not len(validation):
        raise InputError(f"{graph.folder} has too few labelled nodes to train on. Prepare it with a `label` column.")
    return training, validation[: settings.validation_nodes]


class LabelledGraph:
    def __init__(self, client: GraphClient, encoded: VectorStore, settings: TrainConfig) -> None:
        self.client = client
        self.encoded = encoded
        self.labels = client.graph.true_labels()
        self.training, self.validation = split_labelled(client.graph, settings)

    def vectors(self, nodes: np.ndarray) -> np.ndarray:
        return block_on(self.client.vectors(nodes, self.encoded))


@dataclass(frozen=True)
class Example:
    prompt: Prompt
    choices: tuple[str, ...]
    answer: int


class ExampleGroups:
    """Examples come in groups that share one class list, so that its tokens are computed once a group."""

    def __init__(self, graphs: Sequence[LabelledGraph], templates: dict[str, str], config: Config) -> None:
        self.graphs = graphs
        self._templates = templates
        self._config = config

    def training_group(self, number: int) -> list[Example]:
        """Graphs take turns. The list is the group's own classes and some others, shuffled and perhaps reworded."""
        settings = self._config.train
        turn, which = divmod(number, len(self.graphs))
        graph = self.graphs[which]
        rng = np.random.default_rng([settings.seed, number])
        epochs, places = np.divmod(turn * settings.group + np.arange(settings.group), len(graph.training))
        orders = {e: np.random.default_rng([settings.seed, e]).permutation(graph.training) for e in set(epochs)}
        nodes = np.array([orders[epoch][place] for epoch, place in zip(epochs.tolist(), places, strict=True)])
        needed = np.unique(graph.labels[nodes])
        classes = graph.client.graph.manifest.classes
        others = rng.permutation(np.setdiff1d(np.arange(len(classes)), needed))
        listed = rng.permutation([*needed, *others[: rng.integers(1, settings.extra_classes + 1)]])
        wording = _WORDINGS[rng.integers(len(_WORDINGS))] if rng.random() < settings.reword else str
        has_tokens = rng.random(len(nodes)) >= settings.drop_tokens
        return self._group(graph, nodes, {c: wording(classes[c]) for c in listed}, has_tokens)

    def validation_groups(self) -> list[Callable[[], list[Example]]]:
        """Held-out nodes with the whole class list, as in a run. Each group is made when it is called."""

        def group(graph: LabelledGraph, nodes: np.ndarray) -> Callable[[], list[Example]]:
            names = dict(enumerate(graph.client.graph.manifest.classes))
            return lambda: self._group(graph, nodes, names, np.ones(len(nodes), dtype=bool))

        size = 2 * self._config.train.group
        return [group(g, g.validation[at : at + size]) for g in self.graphs for at in range(0, len(g.validation), size)]

    def _group(
        self, graph: LabelledGraph, nodes: np.ndarray, names: dict[int, str], tokens: np.ndarray
    ) -> list[Example]:
        choices = tuple(names.values())
        listed = list(names)
        prompts = Prompts(self._templates, self._config, choices)
        records = block_on(graph.client.records(nodes, self._config.prompts.node_chars)).tolist()
        examples = []
        for node, (name, title, text), vector, keep in zip(nodes, records, graph.vectors(nodes), tokens, strict=True):
            prompt = prompts.build("predict", Node(node, name, title, text, vector if keep else None))
            examples.append(Example(prompt, choices, listed.index(graph.labels[node])))
        return examples
