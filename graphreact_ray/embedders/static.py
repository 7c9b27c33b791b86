"""Static vectors: a text's is the weighted sum of its tokens' own, with no attention between them.

The recipe is model2vec's. A token's vector is the model's for that token alone. Its weight is the smooth inverse
frequency, with Zipf's law over the vocabulary's order in place of counts.
"""

import itertools

import numpy as np
from scipy.sparse import csr_array

from graphreact_ray.embedders.bert import Bert

_SMOOTHING = 1e-4


class StaticVectors:
    def __init__(self, bert: Bert) -> None:
        self._bert = bert
        size = bert.tokenizer.get_vocab_size()
        frequencies = 1 / np.arange(2, size + 2)
        self._weights = _SMOOTHING / (_SMOOTHING + frequencies / frequencies.sum())
        self._table = np.zeros((size, bert.width), np.float32)
        self._is_known = np.zeros(size, bool)  # A token is embedded when it is first met.

    def encode(self, texts: list[str], prompt: str | None) -> np.ndarray:
        """A prompt would add the same to every vector, so none is used."""
        encodings = self._bert.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        starts = np.cumsum([0, *map(len, encodings)])
        tokens = np.fromiter(itertools.chain.from_iterable(each.ids for each in encodings), np.int32, starts[-1])
        new = np.unique(tokens[~self._is_known[tokens]])
        first, last = self._bert.tokenizer.encode("").ids
        vectors = self._bert.pooled([[first, token, last] for token in new.tolist()])
        self._table[new] = vectors * self._weights[new, None]
        self._is_known[new] = True
        counts = csr_array((np.ones(len(tokens), np.float32), tokens, starts), (len(texts), len(self._table)))
        return np.asarray(counts @ self._table)
