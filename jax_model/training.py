"""Trains an ensemble on measured deployments."""

from collections.abc import Sequence
from math import log
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jax_model.analytical import backbone, path_latency_seconds
from jax_model.corpus import Deployment, steady_points
from jax_model.features import graph_of, stacked
from jax_model.network import Network, Weights, corrections
from jax_model.prediction import shared_loads

_MEMBERS = 4
_LEARNING_RATE = 3e-3
_HUBER_LOG_ERROR = 0.15
_PULL_TO_BACKBONE = 0.02
_WEIGHT_PENALTY = 2e-3


class _Examples(NamedTuple):
    """Each field's first axis runs over the measured points. Stages are padded as the graphs' nodes are."""

    graphs: Any
    parts: Any
    paid: Any
    sharing: Any
    log_throughput: Any
    load: Any
    log_latency_ratio: Any  # Measured over the backbone's.
    has_latency: Any


def train(deployments: Sequence[Deployment], steps: int = 300, seed: int = 0) -> Weights:
    examples = jax.device_put(_examples(deployments))
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))

    def train_member(key: jax.Array) -> Weights:
        start_key, sample_key = jax.random.split(key)
        weights = Network().init(start_key, jax.tree.map(lambda field: field[0], examples.graphs), 0.0)
        emphasis = jax.random.exponential(sample_key, examples.load.shape)  # A Bayesian bootstrap.

        def step(state: tuple[Weights, Any], _: None) -> tuple[tuple[Weights, Any], None]:
            updates, moments = optimiser.update(jax.grad(_loss)(state[0], examples, emphasis), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        return jax.lax.scan(step, (weights, optimiser.init(weights)), length=steps)[0][0]

    keys = jax.random.split(jax.random.key(seed), _MEMBERS)
    return jax.device_get(jax.lax.map(train_member, keys))


def _loss(weights: Weights, examples: _Examples, emphasis: jax.Array) -> jax.Array:
    answer = corrections(weights, examples.graphs, examples.load)
    loads = jax.vmap(shared_loads)(examples.parts * jnp.exp(answer.parts), examples.paid, examples.sharing)
    throughput_error = -jnp.log(loads.max(axis=(1, 2))) - examples.log_throughput
    latency_error = (answer.latency - examples.log_latency_ratio) * examples.has_latency
    misfit = sum(
        optax.huber_loss(error, delta=_HUBER_LOG_ERROR) for error in (throughput_error, latency_error)
    )
    departure = jnp.mean(answer.parts**2, where=examples.parts > 0)
    size = sum(jnp.sum(array**2) for array in jax.tree.leaves(weights))
    return jnp.mean(emphasis * misfit) + _PULL_TO_BACKBONE * departure + _WEIGHT_PENALTY * size


def _examples(deployments: Sequence[Deployment]) -> _Examples:
    graphs, backbones, targets = [], [], []
    for deployment, point in steady_points(deployments):
        workload, layout, paced = deployment.workload_at(point), deployment.layout, point.paced
        plain = backbone(workload, layout, point.host)
        graphs.append(graph_of(workload, layout, point.host, plain))
        backbones.append(plain)
        latency = (0.0, 0.0, False)
        if paced:
            ratio = paced.p95_seconds / path_latency_seconds(workload, layout, plain, paced.rate)
            latency = (paced.rate / plain.throughput, log(ratio), True)
        targets.append((log(point.throughput), *latency))
    if not graphs:
        raise ValueError("there is no steady measurement to train on")
    batch = stacked(graphs)
    spare = [batch.nodes.shape[1] - len(plain.parts) for plain in backbones]
    padded = [
        (
            np.pad(plain.parts, ((0, more), (0, 0), (0, 0))),
            np.pad(plain.paid, ((0, more), (0, 0))),
            np.pad(plain.sharing, ((0, 0), (0, more), (0, more))),
        )
        for plain, more in zip(backbones, spare, strict=True)
    ]
    columns = [*zip(*padded, strict=True), *zip(*targets, strict=True)]
    return _Examples(batch, *(np.array(column, np.float32) for column in columns))
