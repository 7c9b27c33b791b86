import numpy as np
import pytest
import torch

from graphreact_ray.llm.attention import PrefixCache


def states_of(keys):
    """Like attention states, each position depends on everything before it."""
    return torch.tensor([hash(tuple(keys[: i + 1])) % 9973 for i in range(len(keys))], dtype=torch.float32)[:, None]


@pytest.mark.parametrize("max_bytes", [10**9, 1200])
def test_loads_the_right_states_under_any_history(max_bytes):
    rng, cache, stored = np.random.default_rng(0), PrefixCache(max_bytes), [[]]
    for _ in range(200):
        base = stored[rng.integers(len(stored))]
        keys = base[: rng.integers(len(base) + 1)] + rng.integers(3, size=rng.integers(1, 50)).tolist()
        into = torch.zeros(len(keys), 1)
        found = cache.load(keys, into)
        assert torch.equal(into[:found], states_of(keys)[:found])
        longest = max(n for other in stored for n in range(len(keys) + 1) if other[:n] == keys[:n])
        assert found == longest if max_bytes > 1200 else found <= longest
        cache.store(keys, states_of(keys))
        stored.append(keys)
    assert sum(block.states.nbytes for block in cache._by_age) <= max_bytes
