"""Which partition a customer lives in: the one that Java's default partitioner gives their id."""

from collections.abc import Sequence

import numpy as np

from engine.models.arrays import Array, compiled

# The constants of MurmurHash2, with Kafka's seed.
_SEED, _MIXER, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def homes(customer_ids: Sequence[str], partitions: int) -> Array:
    """Every event is checked, and kafka-python's own hash would cost about as much as deciding it."""
    keys = list(map(str.encode, customer_ids))
    sizes = np.fromiter(map(len, keys), np.int64, len(keys))
    return (_murmur2(np.frombuffer(b"".join(keys), np.uint8), sizes) & 0x7FFFFFFF) % partitions


def home(customer_id: str, partitions: int) -> int:
    return int(homes([customer_id], partitions)[0])


@compiled
def _murmur2(keys: Array, sizes: Array) -> Array:
    hashes, start = np.empty(len(sizes), np.int64), 0
    for row, size in enumerate(sizes):
        state, end = _SEED ^ size, start + size
        for first in range(start, end, 4):
            word = np.int64(0)
            for at in range(first, min(first + 4, end)):
                word |= np.int64(keys[at]) << 8 * (at - first)
            if first + 4 <= end:
                word = word * _MIXER & _WORD
                state = (state * _MIXER ^ (word ^ word >> 24) * _MIXER) & _WORD
            else:
                state = (state ^ word) * _MIXER & _WORD
        state = (state ^ state >> 13) * _MIXER & _WORD
        hashes[row], start = state ^ state >> 15, end
    return hashes
