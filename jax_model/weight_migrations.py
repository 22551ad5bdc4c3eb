"""Brings the arrays of older weights into the present form, in which they predict as they did."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_model.placement import Array

CONSTANTS_OF_LEVERS = (  # Of threads and fan-outs, which format 1 lacks.
    *("handover", "handover_beside_python", "not_overlapped", "draining"),
    *("fan_out", "block_round_trip", "shortest_block_seconds", "block_stretch"),
)
_EARLIER_HIDDEN_SIZE = 16
# A layer takes some features, and then so many hidden vectors.
_HIDDEN_INPUTS = {f"Dense_{at}": count for at, count in enumerate((0, 1, 1, 3, 1, 2, 1, 2, 1, 1))}


def migrated(arrays: dict[str, Array], stored_format: int, shipped: Mapping[str, Any]) -> dict[str, Array]:
    """The arrays of format 1 or 2 in the form of the `shipped` ones. A faulty array stays as it is."""
    return _from_format_2(_from_format_1(arrays, shipped) if stored_format == 1 else arrays, shipped)


def _from_format_1(arrays: dict[str, Array], shipped: Mapping[str, Any]) -> dict[str, Array]:
    """Those weights saw no threads and no fan-out, so they take the shipped constants for them.

    Their other constants already hold the waits for a core.
    """
    added = {f"constants/{name}": np.array(shipped[f"constants/{name}"]) for name in CONSTANTS_OF_LEVERS}
    return arrays | added | {"coverage/threads": np.array(1.0), "constants/core_queue": np.array(1e-9)}


def _from_format_2(arrays: dict[str, Array], shipped: Mapping[str, Any]) -> dict[str, Array]:
    """Those networks saw nothing simulated, and had fewer features and hidden units. The others get zeros."""
    ranges = {
        x.replace("coverage/", "trained_range/"): arrays[x] for x in arrays if x.startswith("coverage/")
    }
    widened = {
        path: _widened(path, array, shipped)
        for path, array in arrays.items()
        if path in shipped and 1 < array.ndim == np.ndim(shipped[path])
    }
    return arrays | ranges | widened


def _widened(path: str, array: Array, shipped: Mapping[str, Any]) -> Array:
    network, layer, name = path.split("/")
    shape, hidden_size = shipped[path].shape, shipped[f"{network}/Dense_0/bias"].shape[-1]
    outputs = _EARLIER_HIDDEN_SIZE if shape[-1] == hidden_size else shape[-1]
    if (len(array), array.shape[-1]) != (shape[0], outputs) or array.dtype.kind != "f":
        return array
    wide = np.zeros(shape, array.dtype)
    if name == "bias":
        wide[:, :outputs] = array
        return wide
    vectors = _HIDDEN_INPUTS[layer]
    features, room = array.shape[1] - vectors * _EARLIER_HIDDEN_SIZE, shape[1] - vectors * hidden_size
    if not 0 <= features <= room:
        return array
    hidden = room + hidden_size * np.arange(vectors)[:, None] + np.arange(_EARLIER_HIDDEN_SIZE)
    wide[:, [*range(features), *hidden.ravel()], :outputs] = array
    return wide
