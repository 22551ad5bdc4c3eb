"""Trains a model on measured deployments: first the analytical model's constants, then the ensembles."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from jax_model.analytical.latency import LATENCY_PRIORS, delays
from jax_model.analytical.loads import demands_of, owners
from jax_model.analytical.throughput import THROUGHPUT_PRIORS, parts_at_saturation
from jax_model.coverage import coverage_of
from jax_model.gnn.features import Graphs, latency_graphs, rows_of, throughput_graphs
from jax_model.gnn.intervals import UNCALIBRATED
from jax_model.gnn.model import corrected_parts
from jax_model.gnn.network import LATENCY, THROUGHPUT, Network, by_part, initial_parameters, outputs_of
from jax_model.placement import cells_of
from jax_model.training.fitting import fitted_latency, fitted_throughput
from jax_model.training.samples import Sample, layout_batch_for, logs_of, rates_of
from jax_model.weights import Constants, Ensemble, Weights

_MEMBERS = 4
_STEPS = 250
_LEARNING_RATE = 5e-3
_HUBER_LOG_ERROR = 0.05
_PULL_TO_ANALYTICAL = 0.2
_WEIGHT_PENALTY = 0.4  # For the sum of the errors, so it counts for less in a larger corpus.


def fit(
    saturated: Sequence[Sample], paced: Sequence[Sample], start: Weights | None = None, steps: int = _STEPS
) -> Weights:
    """Trains weights on samples. Their intervals are not yet calibrated.

    From `start`, it fine-tunes: the model moves only as far from that as the samples give reason to, and
    needs no `paced` ones.
    """
    prior = start.constants if start else {**THROUGHPUT_PRIORS, **LATENCY_PRIORS}
    constants: Constants = {
        **prior,
        **fitted_throughput(saturated, prior, {name: prior[name] for name in THROUGHPUT_PRIORS}),
    }

    batch = layout_batch_for(saturated)
    plain, bundled = parts_at_saturation(batch, constants)
    by_row = owners(batch).swapaxes(1, 2).reshape(-1, plain.shape[1])  # A row for each sample and resource.

    def log_throughputs(logs: jax.Array) -> jax.Array:
        parts = plain.astype(np.float32) * by_part(jnp.exp(logs[rows_of(batch)]))
        demands = demands_of(batch, parts).swapaxes(1, 2).ravel()
        loads = jraph.segment_sum(demands, jnp.array(cells_of(by_row).ravel()), by_row.size + len(by_row))
        return -jnp.log(loads.reshape(len(plain), -1).max(axis=1))

    objective = _Objective(THROUGHPUT, throughput_graphs(batch, plain, bundled), log_throughputs, saturated)
    throughput = _ensemble(objective, start.throughput if start else None, steps)

    if start and not paced:
        latency = start.latency
    else:
        constants, latency = _with_latency(paced, constants, throughput, start, steps)
    coverage = {
        name: max(most, start.coverage[name] if start else 1e-9) for name, most in coverage_of(batch).items()
    }
    return Weights(constants, coverage, UNCALIBRATED, throughput, latency)


def _with_latency(
    paced: Sequence[Sample], known: Constants, throughput: Ensemble, start: Weights | None, steps: int
) -> tuple[Constants, Ensemble]:
    """Fits latency's constants and ensemble. `known` has throughput's constants, and latency's priors."""
    batch, rates = layout_batch_for(paced), rates_of(paced)
    constants = {**known, **fitted_latency(paced, known, {name: known[name] for name in LATENCY_PRIORS})}
    parts = corrected_parts(batch, known, throughput, np.ones(len(paced))).values
    waits = delays(batch, constants, parts, rates)

    def log_latencies(logs: jax.Array) -> jax.Array:
        return jnp.log((waits.seconds * jnp.exp(logs[rows_of(batch), 0])).sum(axis=1))

    objective = _Objective(LATENCY, latency_graphs(batch, parts, waits, rates), log_latencies, paced)
    return constants, _ensemble(objective, start.latency if start else None, steps)


class _Objective(NamedTuple):
    """What an ensemble is trained on. `answer` turns its outputs into each sample's log prediction."""

    network: Network
    graphs: Graphs
    answer: Callable[[jax.Array], jax.Array]
    samples: Sequence[Sample]


def _ensemble(objective: _Objective, start: Ensemble | None, steps: int) -> Ensemble:
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))
    graphs, measured = jax.device_put(objective.graphs), logs_of(objective.samples)

    def loss(member: Ensemble, anchor: Ensemble, emphasis: jax.Array) -> jax.Array:
        logs = outputs_of(objective.network, member, graphs)
        misfit = (
            optax.huber_loss(objective.answer(logs) - measured, delta=_HUBER_LOG_ERROR) / _HUBER_LOG_ERROR
        )
        size = sum(jnp.sum((member[name] - anchor[name]) ** 2) for name in member)
        return jnp.asarray(
            (misfit @ emphasis + _WEIGHT_PENALTY * size) / emphasis.sum()
            + _PULL_TO_ANALYTICAL * jnp.mean(logs**2)
        )

    def trained(given: tuple[Ensemble, Ensemble, jax.Array]) -> Ensemble:
        first, anchor, emphasis = given

        def step(state: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], None]:
            updates, moments = optimiser.update(jax.grad(loss)(state[0], anchor, emphasis), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        return dict(jax.lax.scan(step, (first, optimiser.init(first)), length=steps)[0][0])

    keys = jax.random.split(jax.random.key(0), _MEMBERS)
    first = dict(
        start or jax.jit(jax.vmap(lambda key: initial_parameters(objective.network, key, graphs)))(keys)
    )
    anchor = first if start else jax.tree.map(np.zeros_like, first)
    # A Bayesian bootstrap, by query: where the members then disagree, the corpus says little.
    queries = np.unique([sample.deployment.query for sample in objective.samples], return_inverse=True)[1]
    emphasis = (
        np.random.default_rng(0).exponential(size=(_MEMBERS, len(queries)))[:, queries].astype(np.float32)
    )
    return dict(jax.device_get(jax.jit(lambda *given: jax.lax.map(trained, given))(first, anchor, emphasis)))
