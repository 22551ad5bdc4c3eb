"""Estimates an operator's keys, and its use of their state, from what the pilot counted on a sample."""

import math
from collections.abc import Mapping
from dataclasses import replace

from jax_model.key_classes import classes_in
from jax_model.workload import Keys, StateUse
from pyflink_panda.core.graph import LogicalGraph, Operator
from pyflink_panda.profile.unseen_keys import unseen_keys
from pyflink_panda.worker.report import Report, StateCounts

_HOT_KEYS = 32
_UNKNOWN_KEYS = Keys(1000)
_RECORDS_OF_AN_ENDLESS_KEY = 100  # For which its state may grow.


def keys_of(graph: LogicalGraph, operator: Operator, reports: Mapping[str, Report]) -> Keys:
    """The keys of a keyed operator. A hint replaces their number, and keeps what is known of their state."""
    seen = [
        reports[edge.upstream].keys.selected for edge in graph.inputs(operator.id) if edge.upstream in reports
    ]
    own = reports.get(operator.id, Report(operator.id))
    counts = max(seen, key=sum, default=()) or own.keys.received  # A tap tells keys only by their hashes.
    records = _records_into(graph, operator, reports)
    if operator.hints.keys is not None:
        keys = Keys(operator.hints.keys)
    elif counts:
        keys = replace(keys_from(counts, records), group_counts=own.keys.by_group)
    else:
        return _UNKNOWN_KEYS
    if not own.state:
        return keys
    use = _state_use(operator, own.state, keys, records)
    return replace(keys, state=replace(use, is_off_heap=graph.state_is_off_heap and not graph.batch))


def keys_from(counts: tuple[int, ...], records: float = 0) -> Keys:
    """Estimates a key distribution from the counts of a sample's keys, in descending order.

    If the input has only so many `records`, each that is not in the sample brings at most one more key.
    """
    distinct = len(counts) + int(
        min(unseen_keys(counts), max(records - sum(counts), 0) if records else math.inf)
    )
    hot = [count for count in counts[:_HOT_KEYS] if count > 1 or distinct == len(counts)]
    return Keys(distinct, tuple(count / sum(counts) for count in hot), classes=classes_in(counts, distinct))


def _records_into(graph: LogicalGraph, operator: Operator, reports: Mapping[str, Report]) -> float:
    """How many records of a bounded input reach the operator, by the pilot's selectivities. Else 0."""
    emitted: dict[str, float] = {}
    received = 0.0
    for each in (*graph.upstream_of(operator.id), operator):
        if each.source and each.source.records is None:
            return 0
        received = sum(emitted[edge.upstream] for edge in graph.inputs(each.id))
        report = reports.get(each.id)
        selectivity = sum(report.outputs.counts.values()) / report.records if report and report.records else 1
        emitted[each.id] = (each.source.records or 0) if each.source else received * selectivity
    return received


def _state_use(operator: Operator, counted: StateCounts, keys: Keys, records: float) -> StateUse:
    window = operator.window
    overlap = window.length / window.slide if window and window.slide else 1
    growing_for = records / keys.count if records else _RECORDS_OF_AN_ENDLESS_KEY
    lookups = records * counted.map_lookups
    return StateUse(
        entries=counted.entries * overlap,
        bytes=(counted.bytes + counted.growth_bytes * growing_for) * overlap,
        writes=counted.writes * overlap,
        fetches_on_a_miss=counted.fetches_on_a_miss,
        fetches=counted.fetches,
        stores=counted.stores,
        map_lookups=counted.map_lookups,
        map_entries=keys_from(counted.map_entry_counts, lookups) if counted.map_entry_counts else None,
        map_entry_bytes=counted.map_entry_bytes,
        records=records,
    )
