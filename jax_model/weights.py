"""Stores an ensemble's weights as plain arrays, never as a pickle."""

import io
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jax_model.network import Weights

SHIPPED = Path(__file__).with_name("weights.npz")
_FORMAT = 1  # Names the features and the network's shape too: weights fit no other.


def encode_weights(ensemble: Weights) -> bytes:
    stream = io.BytesIO()
    np.savez_compressed(stream, format=_FORMAT, **flatten_dict(ensemble, sep="/"))
    return stream.getvalue()


def read_weights(path: Path = SHIPPED) -> Weights:
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    if (found := arrays.pop("format", None)) != _FORMAT:
        raise ValueError(f"{path} has weights of format {found}; this release reads format {_FORMAT}")
    return unflatten_dict(arrays, sep="/")
