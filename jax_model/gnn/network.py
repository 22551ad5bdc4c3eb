"""The graph network. It predicts, in log space, by how much the analytical model is off."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jax_model.gnn.features import Graphs
from jax_model.gnn.padding import in_batches
from jax_model.placement import Array
from jax_model.prediction import Part, Resource
from jax_model.weights import Ensemble

MEMBERS = 4  # Of an ensemble.
JOB_OFFSET = "Dense_9/bias"  # The parameter that shifts all outputs alike.
_FLOW_ROUNDS = 2

# Bounds on the log corrections. They keep a prediction near the analytical one on unseen graphs.
# A function's time is measured, so it is trusted far more than the engine's, which is fitted.
_MOST_FOR_FUNCTION, _MOST_FOR_ENGINE, _MOST_FOR_DELAY, _MOST_FOR_JOB = 0.4, 1.5, 1.0, 0.3


class Network(nn.Module):
    """Gives each operator an output for each of the `bounds`, with a share that is common to its job."""

    bounds: tuple[float, ...]
    hidden_size: int

    @nn.compact
    def __call__(self, graphs: Graphs) -> jax.Array:
        def layer(*inputs: jax.Array) -> jax.Array:
            return nn.tanh(nn.Dense(self.hidden_size)(jnp.concatenate(inputs, axis=1)))

        def head(inputs: jax.Array, bounds: tuple[float, ...]) -> jax.Array:
            # Zero at first: an untrained network is the analytical model.
            return jnp.array(bounds) * nn.tanh(
                nn.Dense(len(bounds), kernel_init=nn.initializers.zeros)(inputs)
            )

        # A segment mean leaves out the rows that point past the end: padding, and operators with no worker.
        operators = layer(graphs.operators)
        workers = layer(graphs.workers, jraph.segment_mean(operators, graphs.worker_of, len(operators)))
        hosts = layer(graphs.hosts, jraph.segment_mean(operators, graphs.host_of, len(graphs.hosts)))
        own_workers = jnp.take(workers, graphs.worker_of, axis=0, fill_value=0)
        operators += layer(operators, own_workers, hosts[graphs.host_of])

        flow = jraph.GraphsTuple(
            operators, graphs.flows, graphs.receivers, graphs.senders, None, *[jnp.array([0])] * 2
        )
        along_the_flow = jraph.GraphNetwork(
            lambda edges, senders, _receivers, _job: layer(edges, senders),
            lambda nodes, _sent, received, _job: nodes + layer(nodes, received),
            aggregate_edges_for_nodes_fn=jraph.segment_mean,
        )
        for _ in range(_FLOW_ROUNDS):
            flow = flow._replace(nodes=along_the_flow(flow).nodes)
        return head(flow.nodes, self.bounds) + head(hosts, (_MOST_FOR_JOB,))[graphs.host_of]


THROUGHPUT = Network(
    (_MOST_FOR_FUNCTION,) * len(Resource) + (_MOST_FOR_ENGINE,) * len(Resource), hidden_size=16
)
LATENCY = Network((_MOST_FOR_DELAY,), hidden_size=32)


def by_part(outputs: Any) -> Any:
    """Spreads the throughput network's last axis over parts and resources."""
    columns = [
        [resource + len(Resource) * (part is not Part.FUNCTION) for resource in Resource] for part in Part
    ]
    return outputs[..., np.array(columns)]


def initial_parameters(network: Network, key: jax.Array, graphs: Graphs) -> Ensemble:
    """Random parameters for one member of an ensemble."""
    return dict(flatten_dict(network.init(key, graphs)["params"], sep="/"))


def outputs_of(network: Network, member: Ensemble, graphs: Graphs) -> Any:
    """One member's log corrections, by operator and output."""
    return network.apply({"params": unflatten_dict(dict(member), sep="/")}, graphs)


@functools.partial(jax.jit, static_argnums=0)
def _member_outputs(network: Network, ensemble: Ensemble, graphs: Graphs) -> Any:
    return jax.lax.map(lambda member: outputs_of(network, member, graphs), ensemble)


def ensemble_outputs(network: Network, ensemble: Ensemble, graphs: Graphs) -> Array:
    """Log corrections by member, operator and output. Batches have one shape, so little is compiled."""
    batches = [(_member_outputs(network, ensemble, each), count) for each, count in in_batches(graphs)]
    return np.concatenate([np.asarray(outputs)[:, :count] for outputs, count in batches], axis=1)
