"""What a network is trained on: graphs, the analytical terms that it corrects, and the right answers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from jax_model.analytical.latency import delays
from jax_model.analytical.loads import demands_of, owners
from jax_model.analytical.throughput import parts_at_saturation
from jax_model.gnn.features import Graphs, latency_graphs, rows_of, throughput_graphs
from jax_model.gnn.padding import padded_graphs, padded_rows
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array
from jax_model.prediction import Part, Resource
from jax_model.weights import Constants

_HUBER_LOG_ERROR = 0.05


class Examples(NamedTuple):
    """Jobs with known answers. An answer is the largest of some sums, of terms that a network corrects.

    `terms` are seconds, by operator and output of the network, and `sums` numbers the sum that each is in.
    The latency has one sum for a job. The time for a record has one for each thread, GIL and host.
    `log_seconds` has each job's answer, and `weights` how much that counts.
    """

    graphs: Graphs
    terms: Any
    sums: Any
    log_seconds: Any
    weights: Any


def throughput_examples(batch: LayoutBatch, constants: Constants, throughputs: Array) -> Examples:
    parts, bundled = parts_at_saturation(batch, constants)
    real, rows, functions = batch.stages.real, rows_of(batch), parts[:, :, Part.FUNCTION]
    terms = np.concatenate([functions, demands_of(batch, parts) - functions], axis=2)
    # A resource is numbered by the row of the first stage that uses it.
    firsts = np.take_along_axis(rows[..., None], np.maximum(owners(batch), 0), axis=1)
    sums = np.tile(firsts * len(Resource) + list(Resource), 2)
    graphs = throughput_graphs(batch, parts, bundled)
    return _examples(graphs, terms[real], sums[real], -np.log(throughputs))


def latency_examples(
    batch: LayoutBatch, constants: Constants, parts: Array, rates: Array, latencies: Array
) -> Examples:
    found, real = delays(batch, constants, parts, rates), batch.stages.real
    sums = np.broadcast_to(rows_of(batch)[:, :1] * len(Resource), real.shape)
    graphs = latency_graphs(batch, parts, found, rates)
    return _examples(graphs, found.seconds[real, None], sums[real, None], np.log(latencies))


def _examples(graphs: Graphs, terms: Array, sums: Array, log_seconds: Array) -> Examples:
    weights = np.ones(len(log_seconds), np.float32)
    return Examples(
        graphs, terms.astype(np.float32), sums.astype(np.int32), log_seconds.astype(np.float32), weights
    )


def log_errors_under(corrections: jax.Array, examples: Examples) -> jax.Array:
    """Each job's log error in seconds, under a network's log corrections."""
    graphs, corrected = examples.graphs, examples.terms * jnp.exp(corrections)
    sums = jraph.segment_sum(corrected.ravel(), examples.sums.ravel(), len(corrected) * len(Resource))
    seconds = jraph.segment_max(
        sums.reshape(len(corrected), -1).max(axis=1), graphs.host_of, len(graphs.hosts)
    )
    return jnp.asarray(jnp.log(jnp.maximum(seconds, 1e-12)) - examples.log_seconds)


def misfit(corrections: jax.Array, examples: Examples) -> jax.Array:
    """The weighted sum of the log errors' sizes, rounded off near zero."""
    sizes = optax.huber_loss(log_errors_under(corrections, examples), delta=_HUBER_LOG_ERROR)
    return jnp.asarray(sizes @ examples.weights / _HUBER_LOG_ERROR)


def in_one_shape(batches: Sequence[Examples]) -> Examples:
    """Pads the batches to one size, and stacks them along a new first axis. Padding weighs nothing."""
    rows = max(max(len(each.terms), len(each.graphs.flows)) for each in batches)
    jobs = max(len(each.weights) for each in batches)
    padded = [
        Examples(
            padded_graphs(each.graphs, rows, jobs),
            *(padded_rows(array, rows) for array in (each.terms, each.sums)),
            *(padded_rows(array, jobs) for array in (each.log_seconds, each.weights)),
        )
        for each in batches
    ]
    return Examples(*jax.tree.map(lambda *arrays: np.stack(arrays), *padded))
