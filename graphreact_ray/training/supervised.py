"""A GraphSAGE trained on true labels: the ceiling for methods that have none."""

import numpy as np
import torch
from torch import nn

from graphreact_ray.config.schema import SelectConfig
from graphreact_ray.encoder.checkpoint import EncoderShape
from graphreact_ray.encoder.sage import GraphEncoder, sample_blocks
from graphreact_ray.graph.format import UNLABELLED, Graph
from graphreact_ray.graph.reader import GraphClient
from graphreact_ray.run.plan import select_nodes
from graphreact_ray.runtime.coroutines import block_on

_WIDTH = 128
_FANOUTS = [10, 5]
_BATCH = 256
_EPOCHS = 10
_FEWEST_STEPS = 50
_MOST_STEPS = 3000
_DROPOUT = 0.5
_LEARNING_RATE = 0.005


def training_nodes(graph: Graph) -> np.ndarray:
    """The labelled nodes of the split `train`, or a fixed half of all where there is no such split."""
    labelled = graph.true_labels() != UNLABELLED
    if "train" in graph.manifest.splits:
        return np.intersect1d(np.flatnonzero(labelled), select_nodes(graph, SelectConfig(split="train")))
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(labelled))[::2])


def supervised_classes(graph: Graph, trained_on: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """It is trained in the driver, on sampled neighbourhoods, with no tuning."""
    client = GraphClient(graph)
    labels = torch.tensor(graph.true_labels(), dtype=torch.long)
    steps = int(np.clip(_EPOCHS * len(trained_on) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
    rng = np.random.default_rng(0)

    def scores(nodes: np.ndarray, seed: int) -> torch.Tensor:
        blocks = block_on(sample_blocks(client, nodes, _FANOUTS, seed))
        return head(encoder(torch.from_numpy(block_on(client.vectors(blocks[0].sources, graph.text_space))), blocks))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encoder = GraphEncoder(EncoderShape(widths=[graph.manifest.width, _WIDTH, _WIDTH], fanouts=_FANOUTS))
        head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(_WIDTH, len(graph.manifest.classes)))
        model = nn.ModuleList([encoder, head])
        optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for step in range(steps):
            batch = rng.choice(trained_on, _BATCH)
            optimiser.zero_grad()
            nn.functional.cross_entropy(scores(batch, step), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    model.eval().requires_grad_(False)
    return np.concatenate([scores(batch, 0).argmax(1) for batch in np.array_split(unseen, len(unseen) // _BATCH + 1)])
