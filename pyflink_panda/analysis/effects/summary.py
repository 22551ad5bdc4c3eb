"""Puts together what a function's code tells of its effects on files, services, its thread and process."""

from collections.abc import Sequence

from pyflink_panda.analysis.code.calls import Call
from pyflink_panda.analysis.code.reach import Reach
from pyflink_panda.analysis.effects.access import Accesses, prints
from pyflink_panda.analysis.effects.ambient import changed_by_records, changes_in, felt_settings, settings_of
from pyflink_panda.analysis.effects.data_flow import DataFlow, results_of
from pyflink_panda.analysis.effects.log_files import logs_to_a_file
from pyflink_panda.analysis.effects.pauses import throttles
from pyflink_panda.analysis.effects.stores import Stores
from pyflink_panda.analysis.effects.targets import Targets
from pyflink_panda.core.traits import Access, Effects


def read_effects(
    whole: Reach, accesses: Accesses, record_calls: Sequence[Call], lifecycle_calls: Sequence[Call]
) -> Effects:
    targets, changes = Targets(accesses, record_calls), changes_in(whole, accesses.flow)
    stores = Stores(whole, accesses, targets, record_calls)
    return Effects(
        access=max(
            accesses.overall,
            Access.APPENDS if logs_to_a_file(whole, accesses.flow, record_calls) else Access.NONE,
        ),
        connects=accesses.connects,
        acts_per_subtask=accesses.of(lifecycle_calls) >= Access.APPENDS,
        prints_per_record=any(map(prints, record_calls)),
        prints_per_subtask=any(map(prints, lifecycle_calls)),
        throttles=throttles(record_calls, accesses.connects),
        writes_under=tuple(sorted(targets.keys)),
        race=targets.race,
        registers=tuple(sorted({change.repeated for change in changes} - {""})),
        sets=tuple(sorted(settings_of(changes, whole, accesses.flow))),
        feels=felt_settings(whole, accesses.flow),
        stores_read=stores.read,
        stores_written=stores.written,
    )


def settings_as_state(running: Reach, flow: DataFlow) -> list[str]:
    """Labels the settings of a thread or process that depend on the records."""
    return changed_by_records(changes_in(running, flow), flow)


def selected_field(flow: DataFlow) -> str:
    """The field of its record that a function always returns, as a key selector may. Else empty."""
    fields = {flow.field_of(result) for each in flow.definitions for result in results_of(each)}
    return fields.pop() if len(fields) == 1 else ""
