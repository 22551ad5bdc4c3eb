"""Stores all that was learnt from a corpus as plain arrays, never as a pickle."""

import functools
import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from jax_model.coverage import Coverage
from jax_model.placement import Array
from jax_model.weight_migrations import migrated

SHIPPED = Path(__file__).with_name("weights.npz")
_FORMAT = 3  # Names the constants, the features and the networks' shapes too: weights fit no others.
_MOST_BYTES = 64 * 2**20

Constants = Mapping[str, float]  # The analytical model's fitted constants, by name.
# Parameters by their paths in the network. Each array's first axis runs over the members.
Ensemble = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Weights:
    """All that training yields: the analytical constants, the measured range, and the two ensembles.

    The `trained_range` holds the simulated deployments too. `errors` holds what validation found: how far
    to trust the networks, and how wide intervals are.
    """

    constants: Constants
    coverage: Coverage
    trained_range: Coverage
    errors: Mapping[str, float]
    throughput: Ensemble
    latency: Ensemble


def encode_weights(weights: Weights) -> bytes:
    """The content of a `.npz` file that `weights_from` reads."""
    stream = io.BytesIO()
    np.savez_compressed(stream, format=_FORMAT, **_flat(weights))
    return stream.getvalue()


@functools.cache
def shipped_weights() -> Weights:
    """The weights that come with the package."""
    return _unflattened(_arrays(SHIPPED))


def weights_from(path: Path | None) -> Weights:
    """The weights in a file, or the shipped ones. Raises ValueError if they differ from those in form."""
    if path is None:
        return shipped_weights()
    arrays, wanted = _arrays(path), _flat(shipped_weights())
    if odd := sorted(arrays.keys() ^ wanted.keys()):
        raise ValueError(f"{path} {'lacks' if odd[0] in wanted else 'has an unknown array,'} {odd[0]!r}")
    for name, array in arrays.items():
        is_signed = name.startswith(("throughput/", "latency/"))
        if array.shape != np.shape(wanted[name]) or array.dtype.kind != "f":
            raise ValueError(f"{path}: {name!r} should be floats of shape {np.shape(wanted[name])}")
        if not np.isfinite(array).all() or not (is_signed or array > 0):
            raise ValueError(f"{path}: {name!r} should be {'finite' if is_signed else 'positive and finite'}")
    return _unflattened(arrays)


def _flat(weights: Weights) -> dict[str, Any]:
    return {
        f"{section.name}/{name}": value
        for section in fields(Weights)
        for name, value in getattr(weights, section.name).items()
    }


def _unflattened(arrays: dict[str, Array]) -> Weights:
    sections: dict[str, dict[str, Any]] = {section.name: {} for section in fields(Weights)}
    for path, array in arrays.items():
        section, _, name = path.partition("/")
        sections[section][name] = array if array.ndim else float(array)
    return Weights(**sections)


def _arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            is_too_large = sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in ([] if is_too_large else archive.namelist())
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, MemoryError):
        raise ValueError(f"{path} is damaged, or is not a file that `pyflink-panda train` wrote") from None
    if is_too_large:
        raise ValueError(f"{path} unpacks to over {_MOST_BYTES // 2**20} MB, which is too much for weights")
    if (found := np.asarray(arrays.pop("format", None)).tolist()) not in (1, 2, _FORMAT):
        raise ValueError(
            f"{path} has weights of format {found!s:.20}; this release reads formats 1 to {_FORMAT}"
        )
    return arrays if found == _FORMAT else migrated(arrays, found, _flat(shipped_weights()))
