"""From the rates at which an application's functions were called, to the throughput that would last."""

from collections.abc import Sequence

import numpy as np

from jax_model.prediction import Prediction
from jax_model.workload import Workload


def rate_counting_stages(workload: Workload) -> list[int]:
    """The Python stages whose calls tell the source rate. Behind a window, the inflow is only an estimate."""
    stages, behind = workload.stages, set()
    for link in sorted(workload.links, key=lambda link: link.downstream):
        if stages[link.upstream].window or link.upstream in behind:
            behind.add(link.downstream)
    return [at for at, stage in enumerate(stages) if stage.python and stage.inflow and at not in behind]


def bottleneck_rate(workload: Workload, prediction: Prediction, rates: Sequence[float]) -> float | None:
    """The source rate at the bottleneck, or None if no function that tells the rate uses that resource.

    A stage with many subtasks can run ahead of one with few for minutes, into the buffers between them. Its
    surplus counts only as far as it took from the resource that limits the job. The model says which that is,
    and weighs its users.
    """
    resource, heaviest = prediction.bottleneck
    owners = prediction.owners[:, resource]
    users = [at for at in rate_counting_stages(workload) if owners[at] == owners[heaviest]]
    if not users:
        return None
    source_rates = [rates[at] / workload.stages[at].inflow for at in users]
    return float(np.average(source_rates, weights=prediction.demands[users, resource]))
