"""Gives graphs a fixed shape, since JAX compiles a network anew for each shape."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jax_model.gnn.features import NOWHERE, Graphs
from jax_model.placement import Array

_ROWS = 1024  # Graphs are padded to this many operators, or to a power of four times it.
_LEAST_OPERATORS = 4  # For each host's row.


class _Offsets(NamedTuple):
    """A position in each of the three kinds of array of `Graphs`."""

    hosts: int
    operators: int
    flows: int


def in_batches(graphs: Graphs) -> Iterator[tuple[Graphs, int]]:
    """The graphs in batches of one shape, each with the number of its real operators."""
    hosts_of = graphs.host_of, graphs.host_of[graphs.senders]
    ends = [np.cumsum(np.bincount(of, minlength=len(graphs.hosts))) for of in hosts_of]
    rows = _ROWS
    while rows < max(np.diff(each, prepend=0).max() for each in ends):
        rows *= 4
    first, most_hosts = _Offsets(0, 0, 0), rows // _LEAST_OPERATORS
    while first.hosts < len(graphs.hosts):
        fitting = [int(np.searchsorted(e, at + rows, "right")) for e, at in zip(ends, first[1:], strict=True)]
        hosts = min(*fitting, first.hosts + most_hosts)
        end = _Offsets(hosts, *(int(each[hosts - 1]) for each in ends))
        yield padded_graphs(_between(graphs, first, end), rows, most_hosts), end.operators - first.operators
        first = end


def padded_graphs(graphs: Graphs, rows: int, hosts: int) -> Graphs:
    """The graphs with so many hosts, and so many rows in their other arrays."""
    return Graphs(
        *(padded_rows(array, hosts if name == "hosts" else rows) for name, array in graphs._asdict().items())
    )


def padded_rows(array: Array, rows: int) -> Array:
    """The array with so many rows. Further features are zero, and further edges lead nowhere."""
    padded = np.full((rows, *array.shape[1:]), NOWHERE if array.dtype == np.int32 else 0, array.dtype)
    padded[: len(array)] = array
    return padded


def _between(graphs: Graphs, first: _Offsets, end: _Offsets) -> Graphs:
    hosts, operators, flows = map(slice, first, end)
    return Graphs(
        operators=graphs.operators[operators],
        workers=graphs.workers[operators],
        worker_of=graphs.worker_of[operators] - first.operators,
        host_of=graphs.host_of[operators] - first.hosts,
        hosts=graphs.hosts[hosts],
        flows=graphs.flows[flows],
        senders=graphs.senders[flows] - first.operators,
        receivers=graphs.receivers[flows] - first.operators,
    )
