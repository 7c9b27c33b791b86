"""A GraphSAGE trained on true labels: the ceiling for methods that have none."""

import numpy as np
import pyarrow.compute as pc
import torch
from torch import nn

from graphreact_ray.encoder.checkpoint import EncoderShape
from graphreact_ray.encoder.sage import GraphEncoder, sample_blocks
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import UNLABELLED, Graph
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
        return np.flatnonzero(labelled & np.asarray(pc.equal(graph.column("split"), "train").fill_null(False)))
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(labelled))[::2])


class SupervisedSage:
    """It is trained in the driver, on sampled neighbourhoods, with no tuning."""

    def __init__(self, client: GraphClient, nodes: np.ndarray) -> None:
        self._client = client
        self._nodes = nodes
        manifest = client.graph.manifest
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self._encoder = GraphEncoder(EncoderShape(widths=[manifest.width, _WIDTH, _WIDTH], fanouts=_FANOUTS))
            self._head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(_WIDTH, len(manifest.classes)))
            self._train()

    @torch.inference_mode()
    def classes(self, nodes: np.ndarray) -> np.ndarray:
        batches = np.array_split(nodes, len(nodes) // _BATCH + 1)
        return np.concatenate([self._scores(batch, 0).argmax(1).numpy() for batch in batches])

    def _train(self) -> None:
        labels = torch.tensor(self._client.graph.true_labels(), dtype=torch.long)
        model = nn.ModuleList([self._encoder, self._head])
        optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE)
        steps = int(np.clip(_EPOCHS * len(self._nodes) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        rng = np.random.default_rng(0)
        for step in range(steps):
            batch = rng.choice(self._nodes, _BATCH)
            optimiser.zero_grad()
            nn.functional.cross_entropy(self._scores(batch, step), labels[batch]).backward()
            optimiser.step()
            schedule.step()
        model.eval()

    def _scores(self, nodes: np.ndarray, seed: int) -> torch.Tensor:
        blocks = block_on(sample_blocks(self._client, nodes, _FANOUTS, seed))
        features = block_on(self._client.vectors(blocks[0].sources, self._client.graph.text_space))
        return self._head(self._encoder(torch.from_numpy(features), blocks))
