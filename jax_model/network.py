"""The graph network. It predicts, in log space, by how much the analytical backbone is off."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph

from jax_model.features import Route
from jax_model.prediction import Part, Resource

Weights = Any  # A tree of arrays. In an ensemble's, each array's first axis runs over the members.

_WIDTH = 16
_PHASES = (Route.TO_RESOURCE, Route.FROM_RESOURCE, Route.DATA_FLOW, Route.DATA_FLOW)

# Bounds on the log corrections. They keep a prediction near the backbone on graphs unlike any seen.
# A function's time is measured, so it is trusted far more than the engine's, which is assumed.
_MOST_FOR_FUNCTION, _MOST_FOR_ENGINE, _MOST_FOR_JOB, _MOST_FOR_LATENCY = 0.4, 1.5, 0.25, 1.5


class Corrections(NamedTuple):
    parts: Any  # By node, part and resource.
    latency: Any


class _Phase(nn.Module):
    """One round of messages along the edges of one route."""

    route: Route

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        message_layer, update_layer = nn.Dense(_WIDTH), nn.Dense(_WIDTH)

        def message(edges: jax.Array, senders: jax.Array, _receivers: jax.Array, _job: jax.Array) -> Any:
            open_edges = edges[:, self.route, None]
            return open_edges * nn.tanh(message_layer(jnp.concatenate([edges, senders], axis=1))), open_edges

        def update(nodes: jax.Array, _sent: Any, received: Any, job: jax.Array) -> jax.Array:
            mean = received[0] / jnp.maximum(received[1], 1)
            return nodes + nn.tanh(update_layer(jnp.concatenate([nodes, mean, job], axis=1)))

        return graph._replace(nodes=jraph.GraphNetwork(message, update)(graph).nodes)


class Network(nn.Module):
    """Takes one padded graph, and the offered rate as a share of the backbone's throughput."""

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple, load: jax.Array) -> Corrections:
        graph = graph._replace(nodes=nn.tanh(nn.Dense(_WIDTH)(graph.nodes)))
        for route in _PHASES:
            graph = _Phase(route)(graph)
        real = jraph.get_node_padding_mask(graph)[:, None]
        job = jnp.concatenate([jnp.mean(graph.nodes, axis=0, where=real), graph.globals[0]])
        loaded = nn.tanh(nn.Dense(_WIDTH)(jnp.append(job, jnp.minimum(load, 1.5))))

        def head(inputs: jax.Array, outputs: int, bound: float) -> jax.Array:
            # Zero at first: an untrained network is the backbone.
            return bound * nn.tanh(nn.Dense(outputs, kernel_init=nn.initializers.zeros)(inputs))

        function = head(graph.nodes, len(Resource), _MOST_FOR_FUNCTION)
        engine = head(graph.nodes, len(Resource), _MOST_FOR_ENGINE)
        parts = jnp.stack([function if part is Part.FUNCTION else engine for part in Part], axis=1)
        return Corrections(parts + head(job, 1, _MOST_FOR_JOB), head(loaded, 1, _MOST_FOR_LATENCY)[0])


def corrections(weights: Weights, graphs: jraph.GraphsTuple, loads: Any) -> Corrections:
    """One member's answer for stacked graphs."""
    return Corrections(*jax.vmap(lambda graph, load: Network().apply(weights, graph, load))(graphs, loads))


@jax.jit
def ensemble_corrections(ensemble: Weights, graphs: jraph.GraphsTuple, loads: Any) -> Corrections:
    members = jax.vmap(corrections, in_axes=(0, None, None))(ensemble, graphs, loads)
    return Corrections(*(answers.mean(axis=0) for answers in members))
