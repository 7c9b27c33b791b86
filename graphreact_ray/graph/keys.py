"""Keys of 96 bits for ids and texts, so that tables of any size can be matched as numbers."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

KEY = np.dtype([("high", "<u8"), ("low", "<u4")])
DIGEST = pa.binary(KEY.itemsize)
_LARGEST_DIGITS = 18
_BLOCK = 16_384


def text_keys(nodes: pa.Table) -> np.ndarray:
    """For a table with `title` and `text`. They tell what has changed between two graphs."""
    nul = pa.scalar("\0", pa.large_string())
    blocks = (nodes.slice(at, _BLOCK) for at in range(0, len(nodes), _BLOCK))
    joined = (pc.binary_join_element_wise(block["title"], block["text"], nul) for block in blocks)
    return _hashed(joined, lambda text: hashlib.blake2b(text, digest_size=KEY.itemsize).digest())


def id_keys(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Of integers or texts. A number has the key of its plain spelling, and a null that of the empty text."""
    keys = np.zeros(len(ids), KEY)
    if pa.types.is_integer(ids.type):
        is_number = pc.and_(pc.greater_equal(ids, 0), pc.less(ids, 10**_LARGEST_DIGITS))
    else:
        ids = ids.cast(pa.large_string())
        lengths = pc.binary_length(ids)
        is_padded = pc.and_(pc.starts_with(ids, "0"), pc.greater(lengths, 1))
        is_number = pc.and_not(pc.and_(pc.ascii_is_decimal(ids), pc.less_equal(lengths, _LARGEST_DIGITS)), is_padded)
    is_number = np.asarray(is_number.fill_null(False), bool)
    keys["high"][is_number] = mixed(np.asarray(ids.filter(is_number).cast(pa.int64())))
    texts = ids.filter(~is_number).cast(pa.large_string()).fill_null("")
    blocks = (texts.slice(at, _BLOCK) for at in range(0, len(texts), _BLOCK))
    keys[~is_number] = _hashed(blocks, lambda text: xxh3_128_digest(text)[: KEY.itemsize])
    return keys


def mixed(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, which gives each number another that looks random."""
    values = numbers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= factor
    values ^= values >> 31
    return values


def as_digests(keys: np.ndarray) -> np.ndarray:
    """As the bytes that annotations hold."""
    return np.array(np.ascontiguousarray(keys).view(f"V{KEY.itemsize}").tolist(), object)


def _hashed(blocks: Iterable[pa.Array | pa.ChunkedArray], digest: Callable[[bytes], bytes]) -> np.ndarray:
    joined = [b"".join(map(digest, block.cast(pa.large_binary()).to_numpy(zero_copy_only=False))) for block in blocks]
    return np.frombuffer(b"".join(joined), KEY)
