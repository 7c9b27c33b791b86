"""Stage 1: pre-training the encoder without labels, on two perturbed views of sampled neighbourhoods."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from graphreact_ray.config.schema import Config
from graphreact_ray.encoder.checkpoint import ENCODER, EncoderShape
from graphreact_ray.encoder.sage import GraphEncoder, sample_blocks
from graphreact_ray.graph.reader import GraphClient
from graphreact_ray.llm.loading import load_model
from graphreact_ray.runtime.coroutines import block_on
from graphreact_ray.training.loop import WorkerRank

_VIEWS = ((0.3, 0.0), (0.4, 0.1))  # the share of edges and of feature columns that each view drops
_TEMPERATURE = 0.4
_COMPONENTS = 1000


def info_nce(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Each row must pick out its twin in the other view from all other rows of both views."""
    rows = normalize(torch.cat([one, other]), dim=1)
    similarity = (rows @ rows.T / _TEMPERATURE).fill_diagonal_(-torch.inf)
    return cross_entropy(similarity, torch.arange(len(rows), device=rows.device).roll(len(one)))


class ContrastiveStage:
    def __init__(self, clients: Sequence[GraphClient], shape: EncoderShape, config: Config) -> None:
        self._clients = clients
        self._shape = shape
        self._settings = config.train
        tokens = load_model(config.llm).get_input_embeddings().weight.detach().float()
        self._components = torch.linalg.eigh(torch.cov(tokens.T)).eigenvectors[:, -_COMPONENTS:]  # the principal ones
        torch.manual_seed(config.train.seed)
        width = shape.widths[-1]
        self._encoder = GraphEncoder(shape)
        self._head = nn.Sequential(nn.Linear(width, width), nn.ELU(), nn.Linear(width, width))
        self._both = nn.ModuleDict({"encoder": self._encoder, "head": self._head}).to(self._components.device)
        self.steps = config.train.encoder_steps
        self.parameters = dict(self._both.named_parameters())
        self.buffers = dict(self._both.named_buffers())

    def learning_rate(self, name: str) -> float:
        return self._settings.encoder_learning_rate

    def backward(self, step: int, worker: WorkerRank) -> float:
        loss = self._loss(self._clients[step % len(self._clients)], step + 1, worker)
        loss.backward()
        return loss.item()

    def validate(self, worker: WorkerRank) -> float:
        torch.manual_seed(worker.rank)
        self._both.eval()
        loss = np.mean([self._loss(client, 0, worker).item() for client in self._clients])
        self._both.train()
        return float(loss)

    def export(self, folder: Path) -> None:
        save_file(self._encoder.state_dict(), folder / ENCODER)

    def _loss(self, client: GraphClient, draw: int, worker: WorkerRank) -> torch.Tensor:
        """Each worker contrasts within its own part of the batch."""
        rng = np.random.default_rng([self._settings.seed, draw, worker.rank])
        nodes = client.graph.manifest.nodes
        size = max(2, self._settings.encoder_batch // worker.workers)
        blocks = block_on(sample_blocks(client, rng.choice(nodes, min(size, nodes), False), self._shape.fanouts, draw))
        vectors = block_on(client.vectors(blocks[0].sources, client.graph.text_space))
        features = torch.from_numpy(vectors).to(self._components.device)
        views = []
        for edge_drop, column_drop in _VIEWS:
            thinned = [replace(b, edges=b.edges[:, torch.rand(b.edges.shape[1]) >= edge_drop]) for b in blocks]
            columns = (torch.rand(features.shape[1]) >= column_drop).to(features)
            views.append(self._encoder(features * columns, thinned))
        instance_wise = info_nce(*map(self._head, views))
        feature_wise = info_nce(*((view @ self._components).T for view in views))
        return (instance_wise + feature_wise) / worker.workers
