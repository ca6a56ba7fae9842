"""The one stored format: a safetensors file of arrays, a JSON header, and a version with a checksum."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from xxhash import xxh3_64

from engine.errors import StateError
from engine.models.arrays import Array

FORMAT_VERSION = 1
_SEAL = struct.Struct("<8sIQ")  # kind, format version, checksum

Tree = dict[str, Any]


def pack(kind: str, tree: Mapping[str, Any]) -> bytes:
    """Store nested dicts whose leaves are arrays, structured or not, or values that JSON can hold."""
    arrays: dict[str, Array] = {}

    def stow(array: Array) -> Tree:
        name = str(len(arrays))
        arrays[name] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return {"$array": name, "dtype": np.lib.format.dtype_to_descr(array.dtype), "shape": array.shape}

    # The standard library's JSON keeps infinities, which stand for "never" in times.
    header = json.dumps(tree, default=stow).encode()
    arrays["header"] = np.frombuffer(header, np.uint8)
    seal = _SEAL.pack(kind.encode(), FORMAT_VERSION, _checksum(arrays))
    return safetensors.numpy.save({**arrays, "seal": np.frombuffer(seal, np.uint8)})


def unpack(kind: str, data: bytes) -> Tree:
    """The tree that `pack` stored. Raises StateError if the bytes are damaged or newer than this release."""
    damaged = StateError(f"the stored {kind} is damaged; restore it from a backup")
    try:
        arrays = safetensors.numpy.load(bytes(data))
        found, version, checksum = _SEAL.unpack(arrays.pop("seal").tobytes())
    except (safetensors.SafetensorError, KeyError, struct.error):
        raise damaged from None
    recognised = found == kind.encode()[:8].ljust(8, b"\0")
    if recognised and version > FORMAT_VERSION:
        raise StateError(f"the stored {kind} has format {version}, which is too new; upgrade Liftstream")
    if not recognised or checksum != _checksum(arrays):
        raise damaged

    def fetch(node: Tree) -> Any:
        if not isinstance(node.get("$array"), str):
            return node
        dtype = np.lib.format.descr_to_dtype(node["dtype"])
        return np.require(arrays[node["$array"]], requirements=["W", "C"]).view(dtype).reshape(node["shape"])

    tree: Tree = json.loads(arrays["header"].tobytes(), object_hook=fetch)
    return tree


def _checksum(arrays: Mapping[str, Array]) -> int:
    digest = xxh3_64()
    for name in sorted(arrays):
        digest.update(f"{name}:{len(arrays[name])}".encode())
        digest.update(arrays[name].data)
    return digest.intdigest()


def picked(array: Array, places: Array, axis: int = -1, fill: float = 0) -> Array:
    """Entries of `array` at `places` along an axis, and `fill` where the place is -1."""
    blank = np.full_like(array, fill, shape=(*np.moveaxis(array, axis, -1).shape[:-1], 1))
    padded = np.concatenate([array, np.moveaxis(blank, -1, axis)], axis)
    return np.ascontiguousarray(padded.take(places, axis))
