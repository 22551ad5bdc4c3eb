"""What Flink spends around a function in PyFlink's thread mode."""

from jax_model.analytical.engine import IN_PYTHON, OFF_HEAP_MICROSECONDS, ResourceMask
from jax_model.layout_batch import LayoutBatch
from jax_model.placement import Array
from jax_model.prediction import Part

# Microseconds at the reference speed. The corpus has no job in thread mode, so these are not fitted. They are
# from timing maps and keyed counters, whose state then cost what a cached one does in the pilot.
_CALL, _CROSSING = 0.5, 1.8


def embedded_microseconds(batch: LayoutBatch) -> list[tuple[Part, ResourceMask, Array]]:
    """Each part of the work for an input record of each stage, were it embedded."""
    entering, leaving = (_CROSSING + 1e6 * each.coding_seconds / 2 for each in (batch.inputs, batch.outputs))
    state = batch.state
    accesses = state.fetches_on_a_miss + state.fetches + state.map_lookups + state.writes
    return [
        (Part.STEP, IN_PYTHON, _CALL * batch.stages.python),
        (Part.STEP, IN_PYTHON, OFF_HEAP_MICROSECONDS * state.is_off_heap * accesses),
        (Part.ENTRY, IN_PYTHON, entering),
        (Part.EXIT, IN_PYTHON, batch.stages.selectivity * leaving),
    ]
