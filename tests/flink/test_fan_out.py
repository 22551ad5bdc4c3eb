"""An ordered fan-out gives what the job gives as written: the same records, order and timestamps."""

import ast
import contextlib
from dataclasses import replace

import fanning
import pytest
import sql
from fan_out_jobs import add_numbers, fanned_out, numbers_from_files, running
from fanning import uneven
from harness import environment, file_sink, numbers, wait_until, widest_vertex, write, written
from layouts import execute, limits_for, with_the_table_job
from pyflink.common import Duration, Types, WatermarkStrategy
from pyflink.datastream.data_stream import CloseableIterator
from pyflink.table.udf import udf, udtf
from restoring_jobs import Note

from jax_model.workload import Workers
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.options import Options
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply.fan_out import wiring
from pyflink_panda.flink.apply.fan_out.regions import regions_of
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.apply.max_parallelism import with_records
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.pilot.trial_runner import TrialRunner
from pyflink_panda.guard.fan_out import where_fan_out_holds
from pyflink_panda.guard.limits import NoFanOut
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.profile.assignments import assignments_for
from pyflink_panda.worker.report import Report, Stop, StopCause

COUNT = 600
CHECKPOINTED = {"execution.checkpointing.interval": "200 ms"}


def in_event_time(stream):
    strategy = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(fanning.TenTimes())
    return stream.assign_timestamps_and_watermarks(strategy)


def branches(source, timed, prefix):
    """The ends of branches, by name. The functions to fan out have names that begin with `prefix`."""

    def named(stream, name):
        return stream.name(prefix + name)

    # The types between fused functions are wrong on purpose: as written, no record has to fit them.
    halves = named(timed.map(lambda n: n / 3 if n % 7 else None, Types.INT()), "thirds")
    kept = named(halves.filter(lambda x: x is None or int(x) % 4), "kept")
    several = named(kept.flat_map(lambda x: [x] * (2 if x is None else uneven(int(x)) % 3)), "several")
    sorting = named(timed.process(fanning.Sorting(), Types.LONG()), "sorting")
    before_keys = named(source.map(abs).flat_map(fanning.repeated, Types.LONG()), "before_keys")
    digests = before_keys.key_by(fanning.key_of).process(fanning.Digest())
    united = source.union(source.filter(lambda n: n < 0))
    return {
        "regions": several.process(fanning.Stamped()),
        "main": sorting.process(fanning.Stamped()),
        "thirds": sorting.get_side_output(fanning.THIRDS).process(fanning.Stamped()),
        "fifths": sorting.get_side_output(fanning.FIFTHS),
        "keyed": named(digests.map(str.split), "behind_keys"),
        "assigned": in_event_time(named(united.map(uneven, Types.LONG()), "united")).process(
            fanning.Stamped()
        ),
    }


def test_every_branch_gets_its_sequence_as_written(tmp_path, monkeypatch):
    monkeypatch.setattr(wiring, "MOST_HELD_BYTES", 500)  # Blocks wait both in memory and on disk.
    env = environment({"pipeline.auto-watermark-interval": "5 ms", "python.fn-execution.bundle.size": "50"})
    source = numbers(env, COUNT).map(uneven, Types.LONG())
    timed = in_event_time(source)
    for prefix in ("written_", ""):
        ends = branches(source, timed, prefix)
        for name, end in ends.items():
            write(end, tmp_path / f"{prefix}{name}")
        source.map(lambda n: str(uneven(n)), Types.STRING()).name(f"{prefix}last").sink_to(
            file_sink(tmp_path / f"{prefix}sink")
        )
    captured = capture(env, {})
    subtasks = {"thirds": 3, "kept": 3, "several": 2, "before_keys": 3}
    layout = fanned_out(captured.graph, **subtasks, sorting=2, behind_keys=2, united=2, last=2)
    regions = [
        [captured.graph[at].name for at in each.members] for each in regions_of(captured.graph, layout)
    ]
    assert regions[:2] == [["thirds", "kept"], ["several"]]

    execute(captured, layout)

    for name in [*ends, "sink"]:
        assert written(tmp_path / name) == written(tmp_path / f"written_{name}") != [], name
    stamped = [ast.literal_eval(line) for line in written(tmp_path / "main")]
    assert stamped == [(number, 10 * number, False) for number in range(COUNT)]


def test_udfs_of_every_kind_keep_the_order_of_rows(tmp_path):
    tables = sql.table_environment()
    sql.file_table(tables, "numbers", "n BIGINT", tmp_path, [[number] for number in range(COUNT)])
    tables.create_temporary_function("uneven", udf(uneven, result_type="BIGINT"))
    tables.create_temporary_function("repeated", udtf(fanning.repeated, result_types="BIGINT"))
    tables.create_temporary_function(
        "batched", udf(lambda n: n + 1, result_type="BIGINT", func_type="pandas")
    )
    queries = {
        "scalars": "SELECT n, uneven(n) * 2 FROM numbers",
        "joined": "SELECT n, m FROM numbers LEFT JOIN LATERAL TABLE(repeated(n)) AS T(m) ON TRUE",
        "batches": "SELECT n, batched(n) FROM numbers WHERE n > 0",
    }
    together = tables.create_statement_set()
    for name, query in queries.items():
        sql.file_table(tables, name, "n BIGINT, m BIGINT", tmp_path)
        together.add_insert_sql(f"INSERT INTO {name} {query}")

    def lay_out(captured):
        layout = fanned_out(captured.graph, uneven=3, repeated=2, batched=2)
        with applied(captured, replace(layout, bundle_size=50)) as generated:
            return generated.stream_graph

    with_the_table_job(tables, together.execute, lay_out).wait()

    def rows(name):
        return [(int(n), int(m) if m else None) for n, m in sql.rows_in(tmp_path / name)]

    assert rows("scalars") == [(n, 2 * n) for n in range(COUNT)]
    assert rows("joined") == [(n, m) for n in range(COUNT) for m in [n] * (n % 3) or [None]]
    assert rows("batches") == [(n, n + 1) for n in range(1, COUNT)]


def collected(stream):
    """The iterator that `execute_and_collect` would give, before the job is submitted."""
    return CloseableIterator(stream._j_data_stream.collectAsync(), stream.get_type())


@pytest.mark.long
def test_bursts_reach_the_script_from_the_subtasks_that_there_are():
    """The adaptive scheduler has two slots for the plan's four subtasks."""
    adaptive = {"jobmanager.scheduler": "adaptive", "taskmanager.numberOfTaskSlots": "2"}
    waits = ("resource-stabilization-timeout", "submission.resource-stabilization-timeout")
    env = environment(adaptive | {f"jobmanager.adaptive-scheduler.{key}": "100 ms" for key in waits})
    stream = numbers(env, 8).map(uneven).flat_map(lambda n: range(COUNT * n, COUNT * (n + 1)), Types.LONG())
    results = collected(stream.name("burst"))
    with running(env, uneven=4, burst=4) as job:
        first = next(results)
        assert widest_vertex(job) == 2
        assert [first, *results] == list(range(8 * COUNT))


@pytest.mark.long
def test_a_trickle_and_its_watermarks_get_through_and_idleness_too(tmp_path):
    """The window of the last number closes only if the silent branch is known to be idle."""
    env = environment({"pipeline.auto-watermark-interval": "20 ms", "python.fn-execution.bundle.time": "50"})
    add_numbers(tmp_path / "busy", [1])
    add_numbers(tmp_path / "silent", [0])
    busy = in_event_time(numbers_from_files(env, tmp_path / "busy")).map(abs, Types.LONG()).name("busy")
    silent = numbers_from_files(env, tmp_path / "silent")
    idling = WatermarkStrategy.no_watermarks().with_idleness(Duration.of_millis(500))
    silent = silent.assign_timestamps_and_watermarks(idling).filter(bool).name("silent")
    results = collected(busy.union(silent).key_by(bool).process(fanning.OnTime(), Types.LONG()))
    with running(env, busy=2, silent=2):
        for number in range(1, 6):
            add_numbers(tmp_path / "busy", [number + 1])
            assert next(results) == 10 * number


@pytest.mark.long
def test_the_first_bad_record_fails_the_job_after_the_records_before_it(tmp_path):
    env = environment({"python.fn-execution.bundle.size": "1", "python.fn-execution.bundle.time": "600000"})
    numbers(env, 9).map(fanning.failing_from_four).map(Note(tmp_path / "notes"))
    captured = capture(env, {})
    with pytest.raises(Exception, match="ValueError: cannot take 4"):
        execute(captured, fanned_out(captured.graph, failing_from_four=3))
    assert (tmp_path / "notes").read_text().split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, None),
        (CHECKPOINTED | {"execution.checkpointing.mode": "AT_LEAST_ONCE"}, None),
        (CHECKPOINTED | {"execution.checkpointing.unaligned.enabled": "true"}, "checkpoints are unaligned"),
        ({"execution.runtime-mode": "BATCH"}, "batch mode"),
        ({"pipeline.operator-chaining": "false"}, "chains no operators"),
    ],
)
def test_a_job_in_which_it_cannot_hold_is_refused(settings, reason):
    env = environment(settings)
    numbers(env, 5).map(abs).print()
    captured = with_records(capture(env, {}))
    refused = reasons_in(captured)
    assert reason in refused["abs"] if reason else "abs" not in refused
    with (
        pytest.raises(TuningError, match="fan-out") if reason else contextlib.nullcontext(),
        applied(captured, fanned_out(captured.graph, abs=2)),
    ):
        pass


def test_only_unkeyed_functions_of_one_input_and_one_subtask_may_fan_out(env, tmp_path):
    endless, ending = numbers_from_files(env, tmp_path), numbers(env, 5)
    endless.map(abs).name("plain").key_by(bool).map(abs).name("keyed").map(abs).name("last")
    endless.connect(endless).map(fanning.Either()).name("both").map(abs).name("wide").set_parallelism(
        2
    ).print()
    ending.map(abs).name("ending").union(endless.map(abs)).map(abs).name("united").print()
    assert reasons_in(with_records(capture(env, {}))) == {
        "keyed": "it is keyed",
        "last": "nothing reads its results",
        "both": "it has two inputs",
        "wide": "it has several subtasks as written",
        "ending": "savepoints record its max parallelism as 1",
    }


@pytest.mark.parametrize("ends", [True, False])
def test_a_generator_that_may_be_endless_stays_with_the_functions_that_are_fused_behind_it(env, ends):
    numbers(env, 1).flat_map(range).name("many").map(abs).name("fused").rebalance().map(int).print()
    captured = capture(env, {})
    stop = None if ends else Stop(StopCause.LIMIT, "emits 10,000 or more records in one call")
    (many,) = (op.id for op in captured.graph.operators if op.name == "many")
    profile = assemble(captured.graph, {many: Report(many, records=1, finished=True, stopped=stop)})
    refusals = (limit for limit in limits_for(captured, profile) if isinstance(limit, NoFanOut))
    reasons = {captured.graph[each.operator].name: each.reason for each in refusals}
    assert [reasons.get(name) for name in ("many", "fused", "int")] == [
        *[None if ends else "many may emit records without end"] * 2,
        None,
    ]


def reasons_in(captured):
    graph = captured.graph
    context = PlanningContext(graph, assemble(graph, {}), Options())
    limits = {limit.operator: limit.reason for limit in where_fan_out_holds(context)}
    assert all(op.id in limits for op in graph.operators if op.serves and op.function)
    return {op.name: limits[op.id] for op in graph.shown if op.id in limits}


@pytest.mark.long
def test_a_trial_fans_out_the_part_of_a_region_that_it_runs(env):
    numbers(env, 50).map(uneven).map(abs).print()
    captured = capture(env, {})
    graph = captured.graph
    (first,) = (
        each for each in assignments_for(graph, Options()) if graph[each.operator_id].name == "uneven"
    )
    runner = TrialRunner(captured, graph.sources[0], [replace(first, in_a_trial=True)])
    layout = replace(fanned_out(graph, uneven=2, abs=2), workers=Workers.PER_SLOT)
    with runner.running(layout, layout.bundle_size) as readings:
        # The dealer waits after four records, unless the merge runs too.
        wait_until(lambda: len({each.pid for each in readings() if each.records > 50}) == 2)
