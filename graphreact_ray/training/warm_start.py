"""Starting values for the projector, by ridge regression on the nodes' encodings.

A regression takes seconds and uses thousands of nodes, where each step through the LLM uses a few.
Each function returns a row for each input and a last row for the bias, in the units of the token embeddings.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn

from graphreact_ray.llm.tokens import Tokenizer
from graphreact_ray.runtime.coroutines import block_on
from graphreact_ray.training.examples import LabelledGraph

EmbedTokens = Callable[[Sequence[int]], torch.Tensor]
_NODES = 20_000
_CHARS = 1000
_RIDGE = 1.0
_WORD_SIZE = 0.75  # of a real token's distance from the mean token


def from_classes(graphs: Sequence[LabelledGraph], tokenizer: Tokenizer, embed: EmbedTokens, count: int) -> torch.Tensor:
    """The graph tokens spell the node's class name."""
    moments = []
    inputs = [_inputs(graph) for graph in graphs]
    for graph, rows in zip(graphs, inputs, strict=True):
        names = tokenizer.spell("is", tuple(graph.client.graph.manifest.classes))
        targets = torch.stack([embed(np.resize(name, count).tolist()).ravel() for name in names]).float().cpu()
        labels = torch.from_numpy(graph.labels[graph.training[:_NODES]]).long()
        moments.append(rows.new_zeros(len(names), rows.shape[1]).index_add_(0, labels, rows).T @ targets)
    return _solve(torch.cat(inputs), torch.stack(moments).sum(0))


def from_words(graphs: Sequence[LabelledGraph], tokenizer: Tokenizer, embed: EmbedTokens, count: int) -> torch.Tensor:
    """Each graph token is the TF-IDF mean of the tokens in the node's text, so no class name is learned."""
    records = [block_on(graph.client.records(graph.training[:_NODES], _CHARS)) for graph in graphs]
    texts = [f" {title} {text}".lower() for _, title, text in np.concatenate(records)]
    counter = TfidfVectorizer(analyzer=tokenizer.ids, sublinear_tf=True, dtype=np.float32)
    weights = counter.fit_transform(texts)
    tokens = embed(counter.get_feature_names_out().tolist()).float().cpu()
    spread = tokens - tokens.mean(0)
    targets = nn.functional.normalize(torch.from_numpy(weights @ spread.numpy()))
    inputs = torch.cat([_inputs(graph) for graph in graphs])
    slopes = _solve(inputs, inputs.T @ targets)[:-1]
    # A regression shrinks towards the mean, and the LLM would hardly notice the result.
    scale = _WORD_SIZE * spread.norm(dim=1).mean() / (inputs[:, :-1] @ slopes).norm(dim=1).mean().clamp_min(1e-3)
    return torch.cat([scale * slopes, tokens.mean(0)[None]]).tile(count)


def _inputs(graph: LabelledGraph) -> torch.Tensor:
    return nn.functional.pad(torch.from_numpy(graph.vectors(graph.training[:_NODES])), (0, 1), value=1)


def _solve(inputs: torch.Tensor, moments: torch.Tensor) -> torch.Tensor:
    return torch.linalg.solve(inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1]), moments)
