"""Jobs on a real broker, through Flink's own connector.

What PANDA decides is tested at once. That Flink goes wrong under another plan is shown by `long` tests.
"""

import contextlib
import json
import time
from types import SimpleNamespace

import broker as kafka_server
import pytest
import sql
import user_code
from following import WITH_SECRETS
from harness import (
    RESTORE_PATH,
    ROOT,
    environment,
    free_ports,
    needs,
    planned,
    python,
    saved_job,
    stopped_with_a_savepoint,
    wait_until,
    write,
    written,
)
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from layouts import classes_for, execute, laid_out, most_subtasks, table_job, table_job_in
from pyflink.common import SimpleStringSchema, Time, Types, WatermarkStrategy
from pyflink.datastream.connectors.kafka import (
    FlinkKafkaConsumer,
    KafkaOffsetResetStrategy,
    KafkaOffsetsInitializer,
    KafkaRecordSerializationSchema,
    KafkaSink,
    KafkaSource,
)
from pyflink.datastream.window import TumblingEventTimeWindows
from pyflink.table.udf import udf
from stages import measure, profiles_by_name, with_options

from jax_model.workload import Kind
from pyflink_panda import auto_parallelism, hint
from pyflink_panda.api import SESSION
from pyflink_panda.core.options import Options
from pyflink_panda.core.profile import Basis
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.jvm.generation import java_environment
from pyflink_panda.flink.remote_sources import with_remote_sources
from pyflink_panda.flink.runtime.jobs import running_job
from pyflink_panda.pipeline.session import Command

pytestmark = pytest.mark.usefixtures("quick_solver")
CHECKPOINTED = {"execution.checkpointing.interval": "200 ms", "python.fn-execution.bundle.time": "50"}
AS_WRITTEN_AND_DEALT_OUT = [(1, True), pytest.param(2, False, marks=pytest.mark.long)]


@pytest.fixture(autouse=True)
def _a_patient_client(monkeypatch):
    monkeypatch.setattr("pyflink_panda.flink.connectors.kafka._ANSWER_SECONDS", 60)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    needs(kafka_server.can_be_fetched(), "Maven, to fetch Kafka and Flink's connector")
    with kafka_server.running_broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started


def job_on(servers, topic, settings=None, bounded=False, group=None, watermarks=None, parallelism=1):
    env = environment(settings).set_parallelism(parallelism)
    env.add_jars(kafka_server.connector_jar().as_uri())
    source = (
        KafkaSource.builder()
        .set_bootstrap_servers(servers)
        .set_topics(topic)
        .set_group_id(group or topic)
        .set_property("enable.auto.commit", "true")
        .set_starting_offsets(KafkaOffsetsInitializer.committed_offsets(KafkaOffsetResetStrategy.EARLIEST))
        .set_value_only_deserializer(SimpleStringSchema())
    )
    if bounded:
        source.set_bounded(KafkaOffsetsInitializer.latest())
    return env, env.from_source(source.build(), watermarks or WatermarkStrategy.no_watermarks(), topic)


def tables_on(broker, topic, columns, settings=None, **options):
    tables = sql.table_environment(
        {"pipeline.jars": kafka_server.connector_jar().as_uri()} | (settings or {})
    )
    given = {"connector": "kafka", "topic": topic, "properties.bootstrap.servers": broker.servers} | options
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in given.items())
    tables.execute_sql(f"CREATE TABLE {topic} ({columns}) WITH ({settings})")
    return tables


def dry_run(env, **options):
    with pytest.raises(SystemExit) as end, auto_parallelism(dry_run=True, **options):
        env.execute()
    assert end.value.code == 0


def group_of(broker, topic):
    return contextlib.closing(KafkaConsumer(bootstrap_servers=broker.servers, group_id=topic))


def commit(broker, topic, offsets):
    with group_of(broker, topic) as group:
        group.commit(
            {TopicPartition(topic, at): OffsetAndMetadata(each, "", -1) for at, each in enumerate(offsets)}
        )


def committed(broker, topic, partitions):
    with group_of(broker, topic) as group:
        return [group.committed(TopicPartition(topic, at)) for at in range(partitions)]


def test_the_pilot_reads_the_newest_records_and_leaves_the_group_alone(broker, tmp_path, capsys):
    broker.create("orders", 3)
    broker.send("orders", [(n % 3, "too old to be a number" if n < 300 else str(n)) for n in range(3000)])
    commit(broker, "orders", [100, 200, 300])
    groups = broker.groups()
    env, lines = job_on(broker.servers, "orders", CHECKPOINTED)
    lines.map(int).map(user_code.wait).print()
    dry_run(env, slots=3, order="any", hint="wait.threads=1", save=tmp_path / "plan.json")

    bases = {op["name"]: op["basis"] for op in saved_job(tmp_path / "plan.json")["operators"]}
    assert (bases["int"], bases["wait"], planned(tmp_path / "plan.json")["wait"]) == (
        "measured",
        "measured",
        3,
    )
    assert "orders: 3 partitions, 50 records/s, 2,400 records waiting" in capsys.readouterr().err
    assert (committed(broker, "orders", 3), broker.groups()) == ([100, 200, 300], groups)


def test_a_snapshot_stands_in_for_the_broker_and_keeps_the_records_timestamps(
    broker, tmp_path, monkeypatch, capsys
):
    broker.create("saved", 3)
    broker.send("saved", [(n % 3, f"{n % 5}") for n in range(900)])
    path, plan = tmp_path / "snapshot.json", tmp_path / "plan.json"

    def job(servers, topic="saved"):
        env, lines = job_on(servers, topic, watermarks=WatermarkStrategy.for_monotonous_timestamps())
        windows = lines.map(int).key_by(abs).window(TumblingEventTimeWindows.of(Time.hours(1)))
        windows.reduce(max).map(user_code.wait).print()
        return env

    with monkeypatch.context() as patch:
        patch.setattr(SESSION, "command", Command(tmp_path / "job.py", None, snapshot=path))
        dry_run(job(broker.servers))
    assert "holds 900 records" in capsys.readouterr().err
    assert broker.servers not in path.read_text()
    assert (json.loads(path.read_text())["format"], path.stat().st_mode & 0o077) == (1, 0)

    nowhere = f"127.0.0.1:{free_ports(1)[0]}"
    dry_run(job(nowhere), snapshot=path, save=plan)
    assert "saved: 3 partitions, 15 records/s, 900 records waiting" in capsys.readouterr().err
    assert {op["basis"] for op in saved_job(plan)["operators"] if op["name"] in ("int", "wait")} == {
        "measured"
    }
    with pytest.raises(ValueError, match="no source other"):
        dry_run(job(nowhere, "other"), snapshot=path)
    with pytest.raises(ValueError, match="for a dry run"), auto_parallelism(snapshot=path):
        job(nowhere).execute()


def test_the_rate_is_what_comes_between_two_readings(broker, monkeypatch):
    broker.create("growing", 2)
    broker.send("growing", [(0, "x")] * 5000)
    env, lines = job_on(broker.servers, "growing")
    lines.print()
    captured, slept = capture(env, {}), []

    def sleep(seconds):
        slept.append(seconds)
        broker.send("growing", [(1, "x")] * 600)

    clock = SimpleNamespace(time=time.time, monotonic=lambda: sum(slept), sleep=sleep)
    monkeypatch.setattr("pyflink_panda.flink.connectors.kafka.time", clock)
    source = with_remote_sources(captured).graph.sources[0].source
    assert (source.rate, source.backlog) == (600 / sum(slept), 5600)


def noting_in_order(broker, topic, folder):
    """The first record is slow, so a copy of the function that is dealt the next one overtakes it."""
    broker.create(topic, 2)
    broker.send(topic, [(n % 2, f"{folder}/{n % 2} {n // 2}") for n in range(20)])
    env, lines = job_on(broker.servers, topic, bounded=True)
    hint(lines.map(user_code.note_the_first_late).name("note"), wait="20ms")
    return env


def noted(folder):
    return [list(map(int, (folder / name).read_text().split())) for name in "01"]


def test_each_partitions_order_is_kept_into_an_effect(broker, tmp_path):
    env = noting_in_order(broker, "ordered", tmp_path)
    captured = with_remote_sources(capture(env, {}))
    for order, most in {"keyed": 2, "any": 85}.items():  # It appends, but the log's rule alone must hold it.
        assert most_subtasks(captured, sinks_in_order=False, order=order)["note"] == most
    with auto_parallelism(rate="1M", slots=4, on_error="fail", save=tmp_path / "plan.json"):
        env.execute()
    assert planned(tmp_path / "plan.json") == {"ordered": 2, "note": 2}
    assert noted(tmp_path) == [list(range(10))] * 2


@pytest.mark.long
def test_a_partition_that_is_dealt_out_loses_its_order(broker, tmp_path):
    unguarded = capture(noting_in_order(broker, "dealt", tmp_path), {})
    execute(unguarded, laid_out(unguarded.graph, "parallelism", note=3))
    assert list(map(sorted, noted(tmp_path))) == [list(range(10))] * 2 != noted(tmp_path)


def windowed(broker, topic, folder, settings=None, parallelism=1):
    """Records are their own times. It writes each, and the latest of each second."""
    settings = CHECKPOINTED | {"pipeline.auto-watermark-interval": "20 ms"} | (settings or {})
    env, lines = job_on(broker.servers, topic, settings, group=folder.name, parallelism=parallelism)
    times = hint(lines.map(int, Types.LONG()), wait="20ms", threads=1)
    strategy = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(user_code.ValueAsTime())
    timed = times.assign_timestamps_and_watermarks(strategy).name("marks")
    seconds = timed.key_by(bool).window(TumblingEventTimeWindows.of(Time.seconds(1)))
    write(seconds.reduce(max), folder / "windows")
    write(timed, folder / "records")
    return env


@contextlib.contextmanager
def reading_with(env, topic, width):
    """Runs a `windowed` job with its source and watermarks at a parallelism of the test's choosing."""
    captured = capture(env, {})
    layout = laid_out(captured.graph, "parallelism", **dict.fromkeys([topic, "int", "marks"], width))
    with applied(captured, layout) as generated, running_job(java_environment(env), generated.stream_graph):
        yield


def feed_in_rounds(broker, topic, folder, partitions, start=100):
    """Each round takes a checkpoint, and watermarks come more often."""
    for second in range(start, start + 6):
        broker.send(topic, [(partition, f"{second}00{partition}") for partition in partitions])
        last = f"{second}00{partitions[-1]}"
        wait_until(lambda last=last: last in written(folder / "records"))


def planned_readers(env, topic, folder, **options):
    dry_run(env, pilot="off", rate="1M", slots=4, save=folder / "plan.json", **options)
    return planned(folder / "plan.json")[topic]


def test_windows_fire_because_no_source_subtask_is_idle(broker, tmp_path):
    broker.create("timed", 2)
    broker.send("timed", [(n % 2, str(100 * n)) for n in range(25)])
    all_live = "timed.partitions=2"
    with auto_parallelism(pilot="off", slots=4, hint=all_live, on_error="fail", save=tmp_path / "plan.json"):
        tuned = windowed(broker, "timed", tmp_path / "tuned").execute_async()
    try:
        wait_until(lambda: "1900" in written(tmp_path / "tuned/windows"))
    finally:
        tuned.cancel().result()
    assert [planned(tmp_path / "plan.json")[name] for name in ("timed", "marks")] == [2, 2]


@pytest.mark.long
def test_an_idle_source_subtask_stops_the_windows(broker, tmp_path):
    broker.create("idle", 2)
    broker.send("idle", [(n % 2, str(100 * n)) for n in range(25)])
    with reading_with(windowed(broker, "idle", tmp_path), "idle", 3):
        feed_in_rounds(broker, "idle", tmp_path, [0, 1])
    assert written(tmp_path / "windows") == []


def test_watermarks_are_not_widened_while_a_partition_may_fall_silent(broker, tmp_path):
    broker.create("unvouched", 2)
    broker.send("unvouched", [(0, "1"), (1, "2")])
    assert planned_readers(windowed(broker, "unvouched", tmp_path), "unvouched", tmp_path) == 1


@pytest.mark.long
def test_a_partition_that_falls_silent_stops_the_windows_of_widened_watermarks(broker, tmp_path):
    broker.create("quiet", 2)
    broker.send("quiet", [(0, "1"), (1, "2")])
    with reading_with(windowed(broker, "quiet", tmp_path / "wide"), "quiet", 2):
        feed_in_rounds(broker, "quiet", tmp_path / "wide", [0])
    with reading_with(windowed(broker, "quiet", tmp_path / "written"), "quiet", 1):
        wait_until(lambda: "102000" in written(tmp_path / "written/windows"))
        feed_in_rounds(broker, "quiet", tmp_path / "written", [0], start=200)
    assert written(tmp_path / "wide/windows") == []
    assert "200000" in written(tmp_path / "written/windows")  # So the rounds do give windows the time.


def test_watermarks_that_each_partition_has_to_itself_are_not_narrowed(broker, tmp_path):
    broker.create(topic := "apart", 2)
    broker.send(topic, [(0, "10500"), (0, "20000")])
    job = windowed(broker, topic, tmp_path, parallelism=2)
    captured = with_remote_sources(with_options(capture(job, {}), Options(hint={topic: {"partitions": 2}})))
    (marks,) = (op.id for op in captured.graph.operators if op.kind is Kind.WATERMARKS)
    classes = classes_for(captured, sinks_in_order=False)
    assert [(tied.least, tied.most) for tied in classes if marks in tied.members] == [(2, 2)]


@pytest.mark.long
@pytest.mark.parametrize(("width", "is_counted"), [(2, True), (1, False)])
def test_partitions_that_are_put_together_make_the_slower_ones_records_late(
    broker, tmp_path, width, is_counted
):
    broker.create(topic := f"apart{width}", 2)
    broker.send(topic, [(0, "10500"), (0, "20000")])
    job = windowed(broker, topic, tmp_path, parallelism=2)
    with reading_with(job, topic, width):
        wait_until(lambda: "10500" in written(tmp_path / ("records" if is_counted else "windows")))
        broker.send(topic, [(1, "500"), (1, "30000"), (0, "30000")])
        wait_until(lambda: "20000" in written(tmp_path / "windows"))
    assert ("500" in written(tmp_path / "windows")) is is_counted


@pytest.mark.long
def test_a_restored_source_that_is_widened_leaves_a_subtask_idle_and_no_window_fires(broker, tmp_path):
    """The old partition is restored to the first subtask. By the topic's name, so is the new one."""
    broker.create("grew", 1)
    broker.send("grew", [(0, "1")])
    job = windowed(broker, "grew", tmp_path / "first").execute_async()._j_job_client
    wait_until(lambda: written(tmp_path / "first/records"))
    restore = {RESTORE_PATH: stopped_with_a_savepoint(job, tmp_path)}
    broker.grow("grew", 2)
    broker.send("grew", [(1, "2")])

    def restored(name):
        return windowed(broker, "grew", tmp_path / name, restore)

    assert planned_readers(restored("plan"), "grew", tmp_path, hint="grew.partitions=2") == 1
    with reading_with(restored("wide"), "grew", 2):
        feed_in_rounds(broker, "grew", tmp_path / "wide", [0, 1])
    with reading_with(restored("written"), "grew", 1):
        wait_until(lambda: written(tmp_path / "written/windows"))
    assert written(tmp_path / "wide/windows") == []


def marked_at_the_source(broker, topic, folder, settings=None):
    strategy = WatermarkStrategy.for_monotonous_timestamps()
    env, lines = job_on(broker.servers, topic, CHECKPOINTED | (settings or {}), watermarks=strategy)
    write(hint(lines.map(int), wait="20ms", threads=1), folder / "out")  # Only subtasks make it faster.
    return env


def test_a_restored_source_gets_no_more_subtasks_than_its_state_has_partitions(broker, tmp_path):
    broker.create("grown", 2)
    broker.send("grown", [(0, "0"), (1, "1")])
    job = marked_at_the_source(broker, "grown", tmp_path).execute_async()._j_job_client
    wait_until(lambda: len(written(tmp_path / "out")) == 2)
    savepoint = stopped_with_a_savepoint(job, tmp_path)
    broker.grow("grown", 4)
    broker.send("grown", [(2, "2"), (3, "3")])

    def width(path):
        env = marked_at_the_source(broker, "grown", tmp_path, path and {RESTORE_PATH: path})
        dry_run(env, pilot="off", rate="1M", slots=8, save=tmp_path / "plan.json")
        return planned(tmp_path / "plan.json")["grown"]

    assert [width(None), width(savepoint), width(f"{tmp_path}/unreadable")] == [4, 2, 1]


def test_a_saved_plan_is_refused_where_the_topic_has_fewer_partitions(broker, tmp_path):
    broker.create("staging", 2)
    broker.create("production", 1)
    dry_run(
        marked_at_the_source(broker, "staging", tmp_path), pilot="off", rate="1M", save=tmp_path / "plan.json"
    )
    (tmp_path / "plan.json").write_text((tmp_path / "plan.json").read_text().replace("staging", "production"))
    with pytest.raises(TuningError, match="has 1 partition"), auto_parallelism(apply=tmp_path / "plan.json"):
        marked_at_the_source(broker, "production", tmp_path).execute()


def test_the_pilot_does_not_wait_for_an_open_transaction(broker):
    broker.create("pending", 1)
    broker.send("pending", [(0, str(n)) for n in range(50)])
    with contextlib.closing(
        KafkaProducer(bootstrap_servers=broker.servers, transactional_id="open")
    ) as writer:
        writer.init_transactions()
        writer.begin_transaction()
        for _ in range(2500):
            writer.send("pending", b"not a number")
        writer.flush()
        options = {
            "format": "raw",
            "properties.isolation.level": "read_committed",
            "scan.startup.mode": "earliest-offset",
        }
        tables = tables_on(broker, "pending", "n STRING", **options)
        tables.create_temporary_function("number", udf(lambda text: int(text), result_type="BIGINT"))
        tables.execute_sql("CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole')")
        captured = with_remote_sources(table_job(tables, "INSERT INTO nowhere SELECT number(n) FROM pending"))
        assert measure(captured, Options())[0]["map-2"].basis is Basis.MEASURED
        writer.abort_transaction()


def test_the_pilot_ends_on_a_topic_that_ends_in_a_committed_transaction(broker, monkeypatch):
    """Up to its 3.2, the connector never reaches an end that lies behind the transaction's marker."""
    monkeypatch.setattr("pyflink_panda.flink.pilot.run._LONGEST_PILOT_SECONDS", 60)
    broker.create("settled", 1)
    with contextlib.closing(
        KafkaProducer(bootstrap_servers=broker.servers, transactional_id="done")
    ) as writer:
        writer.init_transactions()
        writer.begin_transaction()
        for number in range(50):
            writer.send("settled", b"%d" % number)
        writer.commit_transaction()
    with contextlib.closing(KafkaConsumer(bootstrap_servers=broker.servers)) as reader:
        wait_until(lambda: list(reader.end_offsets([TopicPartition("settled", 0)]).values()) == [51])
    env, lines = job_on(broker.servers, "settled")
    lines.map(int).print()
    found = profiles_by_name(with_remote_sources(capture(env, {})))["int"]
    assert (found.basis, found.records) == (Basis.MEASURED, 50)


@pytest.mark.long
def test_the_sample_of_a_topic_is_limited_in_bytes(broker):
    broker.create("large", 1)
    broker.send("large", [(0, "x" * 900_000)] * 150)
    env, lines = job_on(broker.servers, "large")
    lines.map(len).print()
    found = profiles_by_name(with_remote_sources(capture(env, {})))["len"]
    assert (found.basis, found.records < 40) == (Basis.MEASURED, True)


@pytest.mark.long
def test_sql_on_a_long_topic_is_timed_and_commits_nothing(broker):
    broker.create("history", 2)
    broker.send("history", [(n % 2, str(n % 999)) for n in range(150_000)])
    options = {"format": "raw", "properties.group.id": "history", "scan.startup.mode": "latest-offset"}
    tables = tables_on(broker, "history", "n STRING", {"state.backend.type": "rocksdb"}, **options)
    tables.execute_sql("CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole')")
    query = "SELECT COUNT(DISTINCT n) FROM history GROUP BY REVERSE(n)"
    captured = with_remote_sources(table_job(tables, f"INSERT INTO nowhere {query}"))
    assert profiles_by_name(captured)["GroupAggregate"].records > 20_000
    assert committed(broker, "history", 2) == [None, None]


@pytest.mark.skipif(not kafka_server.CONNECTOR.endswith("-1.19"), reason="gone from the connector")
def test_a_legacy_consumer_is_sampled_and_stays_as_written(broker, tmp_path):
    broker.create("legacy", 3)
    broker.send("legacy", [(n % 3, str(n)) for n in range(300)])
    env = environment()
    env.add_jars(kafka_server.connector_jar().as_uri())
    settings = {"bootstrap.servers": broker.servers, "group.id": "legacy"}
    consumer = FlinkKafkaConsumer("legacy", SimpleStringSchema(), settings)
    env.add_source(consumer.set_start_from_earliest(), "legacy").map(int).map(user_code.wait).print()
    assert with_remote_sources(capture(env, {})).graph.sources[0].source.backlog == 300
    dry_run(env, rate="2k", save=tmp_path / "plan.json")

    saved = {operator["name"]: operator for operator in saved_job(tmp_path / "plan.json")["operators"]}
    assert (saved["legacy"]["parallelism"], saved["wait"]["basis"], saved["wait"]["threads"] > 1) == (
        1,
        "measured",
        True,
    )
    assert committed(broker, "legacy", 3) == [None] * 3


@pytest.mark.long
def test_a_sql_window_behind_a_udf(broker, tmp_path):
    broker.create("clicks", 2)
    rows = [{"k": n % 3, "t": f"2026-01-01 00:00:{n // 30:02}"} for n in range(150)]
    broker.send("clicks", [(n % 2, json.dumps(row)) for n, row in enumerate(rows)])
    options = {"format": "json", "properties.group.id": "clicks", "scan.startup.mode": "earliest-offset"}
    tables = tables_on(
        broker, "clicks", "k BIGINT, t TIMESTAMP(3), WATERMARK FOR t AS t", CHECKPOINTED, **options
    )
    tables.create_temporary_function("slow", udf(user_code.wait, result_type="BIGINT"))
    sql.file_table(tables, "sums", "k BIGINT, total BIGINT", tmp_path)
    insert = "INSERT INTO sums SELECT k, SUM(slow(k)) FROM clicks GROUP BY k, TUMBLE(t, INTERVAL '2' SECOND)"

    with (
        pytest.raises(SystemExit),
        auto_parallelism(slots=3, hint="slow.threads=1", dry_run=True, save=tmp_path / "plan.json"),
    ):
        tables.execute_sql(insert)
    assert committed(broker, "clicks", 2) == [None, None]
    assert planned(tmp_path / "plan.json")["slow"] == 3
    with auto_parallelism(apply=tmp_path / "plan.json"):
        job = tables.execute_sql(insert).get_job_client()
    try:
        wait_until(lambda: len(sql.rows_in(tmp_path / "sums")) >= 6)
    finally:
        job.cancel().result()
    assert sorted(sql.rows_in(tmp_path / "sums")) == [[str(k), str(20 * k)] for k in (0, 0, 1, 1, 2, 2)]


@pytest.mark.parametrize(("width", "is_newest"), AS_WRITTEN_AND_DEALT_OUT)
def test_rows_that_are_dealt_out_before_a_table_with_a_key_overwrite_newer_ones(
    broker, tmp_path, width, is_newest
):
    """Each key has three rows, so whichever of two copies is last, half of the keys end on an older one."""
    broker.create(topic := f"latest{width}", 1)
    formats = {"connector": "upsert-kafka", "key.format": "csv", "value.format": "csv"}
    last_row_wins = {"table.exec.sink.require-on-conflict": "false"}
    tables = tables_on(broker, topic, "k BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT", last_row_wins, **formats)
    sql.file_table(tables, "pairs", "k BIGINT, v BIGINT", tmp_path, [divmod(n, 3) for n in range(300)])
    tables.create_temporary_function("same", udf(lambda v: v, result_type="BIGINT"))
    insert = tables.create_statement_set().add_insert_sql(f"INSERT INTO {topic} SELECT k, same(v) FROM pairs")
    with table_job_in(tables, insert.execute, same=width) as (result, allowed):
        result.wait(120_000)
    assert allowed["keyed"]["same"] == 1 < allowed["any"]["same"]
    table = dict(text.split(",") for text in broker.read(topic, 300))
    assert (set(table.values()) == {"2"}) is is_newest


@pytest.mark.parametrize(("width", "is_newest"), AS_WRITTEN_AND_DEALT_OUT)
def test_copies_of_a_sink_overwrite_newer_values(broker, width, is_newest):
    broker.create(topic := f"values{width}", 1)
    env = environment()
    env.add_jars(kafka_server.connector_jar().as_uri())
    schema = KafkaRecordSerializationSchema.builder().set_topic(topic)
    schema = schema.set_value_serialization_schema(SimpleStringSchema()).build()
    sink = KafkaSink.builder().set_bootstrap_servers(broker.servers).set_record_serializer(schema).build()
    env.from_collection([f"{n // 3},{n % 3}" for n in range(300)], Types.STRING()).sink_to(sink).name("sink")
    captured = capture(env, {})
    hinted = (Options(hint={"sink": {"wait": 0.02, "unordered": each}}) for each in (False, True))
    slow, vouched = (
        most_subtasks(with_options(captured, options), sinks_in_order=False)["sink"] for options in hinted
    )
    assert slow == 1 < vouched
    execute(captured, laid_out(captured.graph, "parallelism", sink=width))
    table = dict(text.split(",") for text in broker.read(topic, 300))
    assert (set(table.values()) == {"2"}) is is_newest


def test_an_upsert_topic_is_never_dealt_out(broker):
    broker.create("prices", 2)
    formats = {"connector": "upsert-kafka", "key.format": "json", "value.format": "json"}
    tables = tables_on(broker, "prices", "k BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT", **formats)
    tables.create_temporary_function("slow", udf(user_code.wait, result_type="BIGINT"))
    tables.execute_sql("CREATE TABLE nowhere (k BIGINT, v BIGINT) WITH ('connector' = 'blackhole')")
    captured = with_remote_sources(table_job(tables, "INSERT INTO nowhere SELECT k, slow(v) FROM prices"))
    graph = captured.graph
    (edge,) = (edge for edge in graph.edges if graph[edge.downstream].name == "slow")
    classes = [set(tied.members) for tied in classes_for(captured, order="any")]
    assert any({edge.upstream, edge.downstream} <= members for members in classes)


@pytest.mark.parametrize(
    ("topic", "line"),
    [
        ("empty", "its topic is empty"),
        ("missing", "Kafka does not have its topic"),
        ("unreachable", "its bootstrap.servers did not answer within 4 s"),
    ],
)
def test_a_topic_that_gives_no_sample_gets_a_line_and_a_next_step(broker, capsys, monkeypatch, topic, line):
    if topic == "unreachable":
        monkeypatch.setattr("pyflink_panda.flink.connectors.kafka._ANSWER_SECONDS", 4)
    if topic == "empty":
        broker.create(topic, 2)
    servers = f"127.0.0.1:{free_ports(1)[0]}" if topic == "unreachable" else broker.servers
    env, lines = job_on(servers, topic)
    lines.map(user_code.compute).print()
    dry_run(env)
    said = capsys.readouterr().err
    assert f"warning: {topic}: {line}" in said
    assert servers not in said
    assert "no change" in said
    assert "--panda-sample source-1=FILE" in said
    assert "missing" not in broker.admin.list_topics()


def test_the_partitions_hint_counts_while_the_broker_cannot_be_reached(monkeypatch):
    monkeypatch.setattr("pyflink_panda.flink.connectors.kafka._ANSWER_SECONDS", 1)
    env, lines = job_on(f"127.0.0.1:{free_ports(1)[0]}", "unreachable")
    watermarks = WatermarkStrategy.for_monotonous_timestamps()
    hint(lines, partitions=6).assign_timestamps_and_watermarks(watermarks).name("marks").print()
    most = most_subtasks(with_remote_sources(capture(env, SESSION.stream_hints)), order="any")
    assert (most["unreachable"], most["marks"]) == (6, 6)


@pytest.mark.long
def test_the_snapshot_command_saves_a_table_without_its_options_and_plan_takes_it(broker, tmp_path):
    broker.create("spoken", 1)
    broker.send("spoken", [(0, f"word-{number % 9}") for number in range(300)])
    (tmp_path / "job.py").write_text(WITH_SECRETS.replace("'topic' = 'said'", "'topic' = 'spoken'"))
    jar, nowhere = kafka_server.connector_jar().as_uri(), f"127.0.0.1:{free_ports(1)[0]}"
    python("-m", "pyflink_panda", "snapshot", "job.py", broker.servers, jar, cwd=tmp_path)
    assert "secret-" not in (tmp_path / "job.snapshot.json").read_text()
    flags = ("--panda-snapshot", "job.snapshot.json", "--panda-save", "plan.json")
    python("-m", "pyflink_panda", "plan", "job.py", nowhere, jar, *flags, cwd=tmp_path)
    assert {
        op["basis"] for op in saved_job(tmp_path / "plan.json")["operators"] if op["name"] == "shout"
    } == {"measured"}


def test_no_record_or_connector_option_reaches_a_page_a_plan_or_the_cache(
    broker, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    broker.create("said", 1)
    broker.send("said", [(0, f"secret-record-{number % 9}") for number in range(300)])
    monkeypatch.setattr("sys.argv", ["job.py", broker.servers, kafka_server.connector_jar().as_uri()])
    plan, page = tmp_path / "plan.json", tmp_path / "page.html"
    with pytest.raises(SystemExit) as end, auto_parallelism(dry_run=True, slots=2, save=plan, report=page):
        exec(WITH_SECRETS, {"__name__": "__main__"})
    assert end.value.code == 0
    assert "measured" in [row["basis"] for row in saved_job(plan)["operators"]]
    (profile,) = tmp_path.glob("pyflink-panda/profiles/*")
    shown = [*capsys.readouterr(), *(file.read_text() for file in (plan, page, profile))]
    assert not [text for text in shown if "secret-" in text.lower()]


@pytest.mark.long
@pytest.mark.peripheral
def test_the_example(broker, tmp_path):
    broker.create("payments", 4)
    connection = ["--servers", broker.servers, "--jar", kafka_server.connector_jar()]
    flags = ["--panda-rate=1M", "--panda-slots=2", "--panda-on-error=fail", "--panda-save=plan.json"]
    ran = python(ROOT / "examples/kafka_scoring.py", *connection, "--demo=300", *flags, cwd=tmp_path)
    assert sorted(json.loads(line)["id"] for line in ran.stdout.splitlines()) == list(range(300))
    assert planned(tmp_path / "plan.json")["Score"] == 2
