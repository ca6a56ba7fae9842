"""Ids become keys by SipHash-2-4 (Aumasson and Bernstein, 2012), a keyed hash made for short texts.

It is compiled here because `hashlib` takes one text a call, at several times the cost.
"""

from collections.abc import Sequence

import numpy as np

from engine.models.arrays import Array, compiled_in_place

SECRET_BYTES = 16
_END_OF_TEXT = b"\xff"  # never part of UTF-8
_END = _END_OF_TEXT[0]
_START = tuple(np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64))

_Lanes = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


def siphash(secret: bytes, texts: Sequence[str]) -> Array:
    """The 64-bit hash of each text's UTF-8."""
    data = np.frombuffer(_END_OF_TEXT.join([*map(str.encode, texts), b""]), np.uint8)
    hashes = np.empty(len(texts), np.uint64)
    _hash_each(np.frombuffer(secret, "<u8"), data, hashes)
    return hashes


@compiled_in_place
def _hash_each(secret: Array, data: Array, hashes: Array) -> None:
    start = (secret[0] ^ _START[0], secret[1] ^ _START[1], secret[0] ^ _START[2], secret[1] ^ _START[3])
    at = 0
    for place in range(len(hashes)):
        lanes, word, length = start, np.uint64(0), 0
        while data[at + length] != _END:
            word |= np.uint64(data[at + length]) << np.uint64(8 * (length % 8))
            length += 1
            if length % 8 == 0:
                lanes, word = _absorb(lanes, word), np.uint64(0)
        a, b, c, d = _absorb(lanes, word | np.uint64(length) << np.uint64(56))
        a, b, c, d = _mix((a, b, c ^ np.uint64(0xFF), d), 4)
        hashes[place], at = a ^ b ^ c ^ d, at + length + 1


@compiled_in_place
def _absorb(lanes: _Lanes, word: np.uint64) -> _Lanes:
    a, b, c, d = lanes
    a, b, c, d = _mix((a, b, c, d ^ word), 2)
    return a ^ word, b, c, d


@compiled_in_place
def _mix(lanes: _Lanes, rounds: int) -> _Lanes:
    a, b, c, d = lanes
    for _ in range(rounds):
        a, c = a + b, c + d
        a, b, d = _rotated(a, 32), _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
        a, c = a + d, c + b
        b, c, d = _rotated(b, 17) ^ c, _rotated(c, 32), _rotated(d, 21) ^ a
    return a, b, c, d


@compiled_in_place
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)
