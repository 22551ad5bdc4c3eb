"""The analytical model of throughput: threads, GILs and cores under the bottleneck law."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_model.engine import A_WHILE_SECONDS, COMMITS, WORK, Taker, slowness
from jax_model.key_classes import distinct_among
from jax_model.placement import Array, cells_of
from jax_model.prediction import Part, Prediction, Resource
from jax_model.scene import Scene

Constants = Mapping[str, float]

GUESSES: Constants = {
    **{name: work.guess for name, work in WORK.items()},
    **{name: guess for name, (_, guess) in COMMITS.items()},
    "stopwatch": 4.0,  # Microseconds that the pilot's timing adds to a call.
    "backlogged_seconds": 0.5,  # A subtask with a backlog takes in so much before its timer gets a turn.
    "convoy": 0.5,
    "usable_cores": 0.95,
}
_SWITCH_SECONDS = 5e-3  # For so long Python lets a thread keep the GIL that another asks for.
_MOST_FETCH_SECONDS = 500e-6  # What a state miss takes of the CPU beyond this is for decoding a large state.


def seconds_per_record(scene: Scene, constants: Constants, bundled: Array) -> Array:
    """By layout, stage, part and resource, for an input record of the stage. A bundle holds `bundled`."""
    return _for_records(scene, constants) + _for_bundles(scene, constants, bundled)


def settled(scene: Scene, constants: Constants) -> tuple[Array, Array]:
    """The `parts` of a `Prediction` for each layout, and how many records each stage's bundles then hold.

    A bundle's cost is spread over its records, and how many it holds depends on the throughput.
    """
    scale = _scale(scene, constants)[:, :, None, :]
    fixed = _for_records(scene, constants) * scale
    fixed[:, :, Part.STEP, Resource.THREAD] += constants["convoy"] * _stalls(scene, fixed)
    full = np.broadcast_to(scene.jobs.bundle_size, scene.stages.real.shape)
    loads = shared_loads(demands_of(scene, fixed + _for_bundles(scene, constants, full) * scale), scene)
    bundled = bundled_at(scene, constants, 1 / loads.max(axis=(1, 2)))
    return fixed + _for_bundles(scene, constants, bundled) * scale, bundled


def share_of_cores(scene: Scene, constants: Constants, bundled: Array, rates: Array) -> Array:
    """For each layout, at its source records a second. A bundle holds `bundled`."""
    parts = seconds_per_record(scene, constants, bundled) * _scale(scene, constants)[:, :, None, :]
    return np.asarray(demands_of(scene, parts)[..., Resource.CORES].sum(axis=1) * rates)


def bundled_at(scene: Scene, constants: Constants, throughput: Array) -> Array:
    """At saturation. Flink's timer closes a bundle at every other tick at most, and then the input waits."""
    arriving = throughput[:, None] * scene.stages.inflow * scene.placement.shares
    cycle = np.maximum(2 * scene.jobs.bundle_seconds, constants["backlogged_seconds"])
    return np.asarray(np.clip(arriving * cycle, 1, scene.jobs.bundle_size))


def commits_for(scene: Scene, bundled: Array) -> Array:
    """How many states a Python stage writes back at the end of a bundle of so many records."""
    keyed, keys = scene.stages.python & scene.stages.stateful, np.zeros(bundled.shape)
    widths = scene.placement.widths[keyed]
    keys[keyed] = distinct_among(scene.stages.key_classes[keyed], bundled[keyed] * widths) / widths
    return keys


def paid(scene: Scene) -> Array:
    """By layout, stage and part."""
    placement, real = scene.placement, scene.stages.real
    return np.stack(
        [real, real, placement.enters, placement.exits, placement.receives, placement.sends], axis=2
    )


def owners(scene: Scene) -> Array:
    """By layout, stage and resource. Stages with the same owner share that resource."""
    placement = scene.placement
    return np.stack([placement.threads, placement.workers, np.zeros_like(placement.threads)], axis=2)


def demands_of(scene: Scene, parts: Any) -> Any:
    """`parts` may be JAX's. NumPy takes three times as long to sum over their short axis."""
    is_paid = paid(scene)
    return sum(parts[:, :, part] * is_paid[:, :, part, None] for part in Part)


def shared_loads(demands: Array, scene: Scene) -> Array:
    """The bottleneck law."""
    owned = owners(scene)
    return np.stack([summed_over(owned[..., each], demands[..., each]) for each in Resource], axis=2)


def summed_over(groups: Array, values: Array) -> Array:
    """For each stage, the sum of the values of all the stages in its group."""
    cells = cells_of(groups)
    return np.asarray(np.bincount(cells.ravel(), values.ravel())[cells])


def engine_share(scene: Scene, parts: Array) -> Array:
    """Of each layout's bottleneck, the share that is not the functions' own time, and so not measured."""
    loads = shared_loads(demands_of(scene, parts), scene).reshape(len(parts), -1)
    own = shared_loads(parts[:, :, Part.FUNCTION], scene).reshape(len(parts), -1)
    fullest = np.arange(len(parts)), loads.argmax(axis=1)
    return np.asarray(1 - own[fullest] / loads[fullest])


def predictions(scene: Scene, parts: Array, spreads: Array | None = None) -> list[Prediction]:
    demands = demands_of(scene, parts)
    loads = shared_loads(demands, scene)
    columns = (
        (1 / loads.max(axis=(1, 2))).tolist(),
        [None] * len(parts) if spreads is None else spreads.tolist(),
        *(parts, demands, loads, owners(scene), scene.placement.fusions),
        scene.placement.started,
    )
    return list(map(Prediction, *columns))


def _scale(scene: Scene, constants: Constants) -> Array:
    """From a stage's input record to a source record, and from all of a resource to its busiest instance."""
    stages, shares = scene.stages, scene.placement.shares
    on_gil = stages.python * np.where(scene.jobs.loopback, 1, shares)
    on_cores = stages.per_core / constants["usable_cores"]
    return np.asarray(stages.inflow[..., None] * np.stack([shares, on_gil, on_cores], axis=2))


def _for_records(scene: Scene, constants: Constants) -> Array:
    stages = scene.stages
    times = _in_seconds(
        scene,
        [(w.part, w.taker, constants[name] * w.amount(scene)) for name, w in WORK.items() if not w.bundles],
    )
    timing = (1e-6 * constants["stopwatch"] * slowness(scene.jobs.speed) * stages.python)[..., None]
    decoding = np.maximum(stages.miss[..., Resource.CORES] - _MOST_FETCH_SECONDS, 0) * scene.placement.misses
    times[:, :, Part.FUNCTION] = np.maximum(stages.cost - timing, 0) + decoding[..., None]
    return times


def _for_bundles(scene: Scene, constants: Constants, bundled: Array) -> Array:
    commits = commits_for(scene, bundled) / bundled
    return _in_seconds(
        scene,
        [
            *(
                (w.part, w.taker, constants[n] * w.amount(scene) / bundled)
                for n, w in WORK.items()
                if w.bundles
            ),
            *((Part.STEP, taker, constants[name] * commits) for name, (taker, _) in COMMITS.items()),
        ],
    )


def _in_seconds(scene: Scene, microseconds: list[tuple[Part, Taker, Array]]) -> Array:
    times = np.zeros((len(Part), len(Resource), *scene.stages.real.shape))
    for part, taker, amount in microseconds:
        for resource in np.flatnonzero(taker):
            times[part, resource] += amount
    return np.asarray((times * (1e-6 * slowness(scene.jobs.speed))).transpose(2, 3, 0, 1))


def _stalls(scene: Scene, parts: Array) -> Array:
    """A function that lets go of the GIL gets it back only at a switch, while another thread computes."""
    cost, placement = scene.stages.cost, scene.placement
    gil = demands_of(scene, parts)[..., Resource.GIL]
    own_thread = summed_over(placement.fusions, gil) * np.where(scene.jobs.loopback, placement.shares, 1)
    others = np.maximum(summed_over(placement.workers, gil) - own_thread, 0)
    released = np.maximum(cost[..., Resource.THREAD] - cost[..., Resource.GIL], 0)
    lets_go = np.clip(released / A_WHILE_SECONDS, 0, 1) * scene.stages.python
    return np.asarray(lets_go * others * _SWITCH_SECONDS / (_SWITCH_SECONDS + released))
