"""What can be told about an operator's Python code by reading it."""

import dis
import inspect
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import cloudpickle

from pyflink_panda.analysis.code.calls import calls_in
from pyflink_panda.analysis.code.digest import code_digest, digest
from pyflink_panda.analysis.code.inputs import values_digest
from pyflink_panda.analysis.code.reach import Reach, codes, reach
from pyflink_panda.analysis.code.results import may_emit_unpicklables
from pyflink_panda.analysis.effects.access import Accesses
from pyflink_panda.analysis.effects.summary import read_effects, selected_field, settings_as_state
from pyflink_panda.analysis.rows.reader import looks_across_rows, may_look_across_rows
from pyflink_panda.analysis.script.needs import needs_of
from pyflink_panda.analysis.sharing.objects import shared_object_hazards
from pyflink_panda.analysis.sharing.process import process_hazards
from pyflink_panda.analysis.state.caches import caches_with_arguments
from pyflink_panda.analysis.state.changes import changes_of
from pyflink_panda.analysis.state.emitted import emits_what_pickling_changes
from pyflink_panda.analysis.state.flink_state import follows_event_time, how_caching_shows
from pyflink_panda.analysis.state.flow import ObjectFlow
from pyflink_panda.analysis.state.inexact_types import inexact_state
from pyflink_panda.analysis.state.opaque import opaque_assignments, opaque_variables
from pyflink_panda.analysis.state.randomness import draws_seeded_numbers, kept_draws
from pyflink_panda.analysis.state.traces import traces_read
from pyflink_panda.core.traits import OTHER_ROWS, Access, Batching, Traits

_CHEAP_CALLS = frozenset(
    {"abs", "bool", "float", "int", "len", "list", "max", "min", "round", "str", "tuple", "Row"}
    | {"endswith", "format", "get", "join", "lower", "replace", "split", "startswith", "strip", "upper"}
)
_OF_THE_SUBTASK = frozenset(
    {"get_index_of_this_subtask", "get_number_of_parallel_subtasks", "get_task_name_with_subtasks"}
)
_LOADS_BY_NAME = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "LOAD_DEREF", "IMPORT_NAME")


def read_traits(
    per_record: Sequence[Callable[..., Any]],
    lifecycle: Sequence[Callable[..., Any]] = (),
    job_parameters: str = "",
    pickled_bound: Sequence[object] = (),
    folded_types: Sequence[object] = (),
) -> Traits:
    """Reads the traits of an operator from the functions that it calls for its records.

    `lifecycle` are the `open` and `close` methods: what they set on their own instance is no state.
    `pickled_bound` are the methods that the payload itself holds. A worker finds any other in its class.
    `folded_types` are the types of the states that PyFlink keeps for a reduce or an aggregate.
    """
    entries = [*per_record, *lifecycle]
    whole = reach(entries)
    running, once = (reach(per_record), reach(lifecycle)) if lifecycle else (whole, Reach())
    accesses = Accesses(whole, per_record)
    record_calls, lifecycle_calls = calls_in(running.bodies), calls_in(once.bodies)
    objects = ObjectFlow(running, whole)
    objects.follow(lifecycle)
    changes = changes_of(objects)
    state = [
        *changes.state,
        *opaque_variables(whole),
        *opaque_assignments(whole, accesses.calls, once.classes),
        *kept_draws(running, whole, record_calls, lifecycle_calls),
        *traces_read(running),
        *settings_as_state(running, accesses.flow),
    ]
    imported = {variable.home: variable for variable in whole.variables if variable.home}
    immovable = [variable.label for variable in imported.values() if not _can_be_pickled(variable.value)]
    seeded = ["the seeded random generator"] if draws_seeded_numbers(whole) else []
    # Saved plans and observations hold `code`, which leaves some functions out. So those count as values.
    all_code = code_digest(whole)
    code = code_digest(reach(entries, exhaustive=False)) if whole.is_partly_indirect else all_code
    values = values_digest(whole, accesses.overall >= Access.APPENDS, job_parameters)
    hazards = {
        *shared_object_hazards(objects, whole, accesses.calls, pickled_bound),
        *process_hazards(running, accesses, record_calls, lifecycle_calls),
    }
    across_rows = [OTHER_ROWS] if may_look_across_rows(per_record, whole.bodies) else []
    return Traits(
        code=code,
        values=values if all_code == code else digest([values, all_code]),
        state=tuple(dict.fromkeys([*state, *seeded])),
        state_by_type=tuple(dict.fromkeys([*caches_with_arguments(running, whole), *across_rows])),
        client_bound=tuple(dict.fromkeys([*changes.shared, *immovable, *seeded])),
        imported=tuple(imported),
        shared=tuple(
            dict.fromkeys(
                each.label for each in whole.variables if each.home or id(each.value) in whole.shared
            )
        ),
        effects=read_effects(whole, accesses, record_calls, lifecycle_calls),
        reads_subtask=not _OF_THE_SUBTASK.isdisjoint(whole.names),
        batching=Batching(
            looks_across_rows(per_record, whole.bodies),
            follows_event_time(running),
            *how_caching_shows(running, whole, objects.heap),
            inexact_state(whole, folded_types),
        ),
        emits_unpicklables=emits_what_pickling_changes(objects.heap, objects.results)
        or may_emit_unpicklables(
            running, {getattr(inspect.unwrap(each), "__name__", "__call__") for each in per_record}
        ),
        libraries=tuple(sorted(whole.libraries - {"builtins"})),
        trivial=not lifecycle and _is_trivial(running),
        needs=needs_of(per_record, whole),
        selects=selected_field(accesses.flow),
        aliasing=changes.aliasing,
        uses_context=bool(lifecycle),
        constant_key=len(running.bodies) == 1 and _returns_a_constant(running.bodies[0].function.__code__),
        thread_hazards=tuple(sorted(hazards, key=lambda each: (each.kind.value, each.reason))),
    )


def _can_be_pickled(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:  # Pickling runs the user's code, which may raise anything.
        return False
    return True


def _is_trivial(reached: Reach) -> bool:
    instructions = [
        instruction
        for body in reached.bodies
        for code in codes(body.function.__code__)
        for instruction in dis.get_instructions(code)
    ]
    named = {instruction.argval for instruction in instructions if instruction.opname in _LOADS_BY_NAME}
    loops = any(x.opcode in (*dis.hasjrel, *dis.hasjabs) and x.argval <= x.offset for x in instructions)
    return not loops and named <= _CHEAP_CALLS and reached.libraries <= {"builtins", "pyflink", "operator"}


def _returns_a_constant(code: CodeType) -> bool:
    steps = [each.opname for each in dis.get_instructions(code) if each.opname != "RESUME"]
    return steps in (["RETURN_CONST"], ["LOAD_CONST", "RETURN_VALUE"])
