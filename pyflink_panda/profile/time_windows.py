"""Works out how many time windows a record opens and fires, which a sample of a few cannot tell."""

import math
from dataclasses import replace

from jax_model.workload import Workload
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.core.outputs import MAIN_OUTPUT
from pyflink_panda.core.profile import OperatorProfile, Profile
from pyflink_panda.profile.samples.runs import Sampling

_USUAL_RATE = 1000.0  # Source records a second, if no rate is stated or measured.
_WINDOWS_IN_A_RUN = 5  # With so many, those that a run's ends cut short hardly count.


def with_windows_at(graph: LogicalGraph, profile: Profile, workload: Workload, rate: float | None) -> Profile:
    """The profile at this source rate. A window in event time goes by the sample's timestamps instead."""
    changed = dict(profile)
    for operator, stage in zip(graph.operators, workload.stages, strict=True):
        window, known = operator.window, profile[operator.id]
        if not (window and window.length and window.slide) or window.counted:
            continue
        if not any(graph.is_in_event_time(each) for each in graph.upstream_of(operator.id) if each.source):
            changed[operator.id] = _at(operator, known, stage.inflow * (rate or _USUAL_RATE))
        elif _WINDOWS_IN_A_RUN * window.length * known.event_rate > known.records / Sampling.LONG_RUNS.value:
            most = stage.inflow * graph.records / window.length if graph.records else math.inf
            changed[operator.id] = _at(operator, known, min(known.event_rate, most))
    return changed


def _at(operator: Operator, known: OperatorProfile, records_a_second: float) -> OperatorProfile:
    """Each key with a record in a window has a state there, which is fetched once, and gives one result."""
    window, keys = operator.window, known.keys
    assert window
    if not (keys and records_a_second):
        return known
    keys_in_a_window = -keys.count * math.expm1(-records_a_second * window.length / keys.count)
    opened = keys_in_a_window / window.slide / records_a_second
    if state := keys.state:
        states_in_a_window = state.entries * window.slide / window.length
        known = replace(known, keys=replace(keys, state=replace(state, fetches=opened * states_in_a_window)))
    return _with_results(operator, known, keys.count, opened)


def _with_results(
    operator: Operator, known: OperatorProfile, keys: int, selectivity: float
) -> OperatorProfile:
    """The profile with so many results for a record, unless a hint says otherwise.

    Or the pilot does: it saw more results than the keys can give in the windows that its sample touched.
    """
    window = operator.window
    assert window
    overlap, seen = window.length / window.slide, known.selectivity[MAIN_OUTPUT]
    windows = overlap
    if known.event_rate:
        windows = Sampling.LONG_RUNS.value * (overlap + 1) + known.records / known.event_rate / window.slide
    is_told = operator.hints.selectivity is not None or known.observed
    if is_told or not 0 < round(seen * known.records) <= keys * windows:
        return known
    if known.event_rate:
        selectivity = min(selectivity, seen)
        known = replace(
            known, cost=known.cost * (1 - known.overheads.firing_share * (1 - selectivity / seen))
        )
    return replace(known, selectivity={**known.selectivity, MAIN_OUTPUT: selectivity})
