"""Adds up what the stages demand of the threads, the GILs and the cores that they share."""

from typing import Any

import numpy as np

from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array, cells_of
from jax_model.prediction import Part, Resource


def paid_parts(batch: LayoutBatch) -> Array:
    """A mask of the parts that are paid, by layout, stage and part."""
    placement, real = batch.placement, batch.stages.real
    return np.stack(
        [real, real, placement.enters, placement.exits, placement.receives, placement.sends], axis=2
    )


def owners(batch: LayoutBatch) -> Array:
    """The instance of each resource that a stage uses, by layout, stage and resource."""
    placement = batch.placement
    return np.stack([placement.threads, placement.workers, np.zeros_like(placement.threads)], axis=2)


def demands_of(batch: LayoutBatch, parts: Any) -> Any:
    """Sums the paid `parts`, which may be JAX's. NumPy's own sum takes three times as long on that axis."""
    is_paid = paid_parts(batch)
    return sum(parts[:, :, part] * is_paid[:, :, part, None] for part in Part)


def shared_loads(demands: Array, batch: LayoutBatch) -> Array:
    """The load on each stage's resources: the demands of all the stages that share them."""
    owned = owners(batch)
    return np.stack([summed_over(owned[..., each], demands[..., each]) for each in Resource], axis=2)


def summed_over(groups: Array, values: Array) -> Array:
    """The sum of the values in each stage's group."""
    cells = cells_of(groups)
    return np.asarray(np.bincount(cells.ravel(), values.ravel())[cells])


def engine_share(batch: LayoutBatch, parts: Array) -> Array:
    """The share of each layout's bottleneck that is not the functions' own time, and so not measured."""
    loads = shared_loads(demands_of(batch, parts), batch).reshape(len(parts), -1)
    own = shared_loads(parts[:, :, Part.FUNCTION], batch).reshape(len(parts), -1)
    fullest = np.arange(len(parts)), loads.argmax(axis=1)
    return np.asarray(1 - own[fullest] / loads[fullest])
