"""The GraphSAGE encoder, and the sampled neighbourhoods that it reads."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import SAGEConv

from graphreact_ray.encoder.checkpoint import ENCODER, EncoderShape, read_weights
from graphreact_ray.errors import InputError
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphClient
from graphreact_ray.storage import Folder


@dataclass(frozen=True)
class Block:
    """What one layer needs: `edges` run from positions in `sources` to the targets, which are `sources[targets]`."""

    sources: np.ndarray
    targets: torch.Tensor
    edges: torch.Tensor


async def sample_block(client: GraphClient, targets: np.ndarray, fanout: int, seed: int) -> Block:
    neighbours = await client.gather("sample", targets, fanout, seed)
    rows, _ = present = np.nonzero(neighbours != NO_NODE)
    sources, positions = np.unique(np.concatenate([targets, neighbours[present]]), return_inverse=True)
    edges = np.stack([positions[len(targets) :], rows])
    return Block(sources, torch.from_numpy(positions[: len(targets)]), torch.from_numpy(edges))


async def sample_blocks(client: GraphClient, targets: np.ndarray, fanouts: list[int], seed: int) -> list[Block]:
    """One block a layer, the first layer first."""
    blocks: list[Block] = []
    for fanout in fanouts:
        blocks.insert(0, await sample_block(client, targets, fanout, seed))
        targets = blocks[0].sources
    return blocks


class GraphEncoder(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SAGEConv(*widths, aggr="mean") for widths in itertools.pairwise(shape.widths))
        self.activations = nn.ModuleList(nn.Sequential(nn.LayerNorm(w), nn.GELU()) for w in shape.widths[1:-1])
        self.activations.append(nn.BatchNorm1d(shape.widths[-1], affine=False))  # Centred vectors have useful cosines.

    @classmethod
    def load(cls, shape: EncoderShape, folder: Folder) -> "GraphEncoder":
        encoder = cls(shape)
        weights = read_weights(folder, ENCODER)
        try:
            encoder.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        except RuntimeError as error:
            raise InputError(f"{folder}/{ENCODER} does not belong to this checkpoint. Copy it again.") from error
        return encoder.eval()

    def layer(self, number: int, features: torch.Tensor, block: Block) -> torch.Tensor:
        targets = block.targets.to(features.device)
        edges = block.edges.to(features.device)
        return self.activations[number](self.layers[number]((features, features[targets]), edges))

    def forward(self, features: torch.Tensor, blocks: list[Block]) -> torch.Tensor:
        for number, block in enumerate(blocks):
            features = self.layer(number, features, block)
        return features
