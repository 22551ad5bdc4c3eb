"""Simulates synthetic deployments on all cores. Nothing in the results was measured."""

import functools
import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from jax_model.analytical.throughput import parts_at_saturation, predictions
from jax_model.layout_batch import layout_batch_of
from jax_model.simulator.blueprint import blueprint_of
from jax_model.simulator.constants import SimulatorConstants
from jax_model.simulator.measures import quick_latency_of, throughput_of
from jax_model.synthetic.deployments import SyntheticDeployment, synthetic_deployment
from jax_model.weights import Constants

_SATURATED_ONE_IN = 6  # Saturation takes three times as long to simulate as a steady rate.
_MOST_OVER_ANALYTICAL = 1.3  # A run that is faster still has ended before its buffers were full.
_CHUNK = 50


class SimulatedDeployment(NamedTuple):
    """The simulator's `latency` for a deployment at a source `rate`. Only some have a `throughput` too."""

    deployment: SyntheticDeployment
    rate: float
    latency: float
    throughput: float | None


def simulated_deployments(numbers: Iterable[int], constants: Constants) -> Iterator[SimulatedDeployment]:
    """Simulates the deployments with these numbers, under the analytical model's constants."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(functools.partial(simulated_deployment, constants), numbers, chunksize=_CHUNK)


def simulated_deployment(constants: Constants, number: int) -> SimulatedDeployment:
    workload, layout, hardware, load = deployment = synthetic_deployment(number)
    batch = layout_batch_of(workload, [layout], hardware)
    (analytical,) = predictions(batch, parts_at_saturation(batch, constants)[0])
    job, own = blueprint_of(workload, layout, hardware, constants), SimulatorConstants()
    rate = load * analytical.throughput
    throughput = None if number % _SATURATED_ONE_IN else throughput_of(job, own)
    if throughput and throughput > _MOST_OVER_ANALYTICAL * analytical.throughput:
        throughput = None
    return SimulatedDeployment(deployment, rate, quick_latency_of(job, own, rate, seed=number), throughput)
