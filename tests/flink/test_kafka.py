"""Jobs on a real broker, through Flink's own connector."""

import contextlib
import json
import re
import time
from types import SimpleNamespace

import broker as kafka_server
import pytest
import sql
import user_code
from harness import (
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
from kafka.admin import NewPartitions
from layouts import classes_for, execute, laid_out, table_job
from pyflink.common import SimpleStringSchema, Time, Types, WatermarkStrategy
from pyflink.datastream.connectors.kafka import KafkaOffsetResetStrategy, KafkaOffsetsInitializer, KafkaSource
from pyflink.datastream.window import TumblingEventTimeWindows
from pyflink.table.udf import udf

from pyflink_panda import auto_parallelism, hint
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply import applied
from pyflink_panda.flink.capture import capture
from pyflink_panda.flink.generation import java_environment
from pyflink_panda.flink.jobs import running
from pyflink_panda.flink.kafka import with_topics
from pyflink_panda.measuring import measure
from pyflink_panda.options.table import Options
from pyflink_panda.profile.values import Basis

pytestmark = pytest.mark.usefixtures("quick_solver")
CHECKPOINTED = {"execution.checkpointing.interval": "200 ms", "python.fn-execution.bundle.time": "50"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    needs(kafka_server.can_be_fetched(), "Maven, to fetch Kafka and Flink's connector")
    with kafka_server.running_broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started


def job_on(servers, topic, settings=None, bounded=False, group=None, watermarks=None):
    env = environment(settings)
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
    dry_run(env, slots=3, order="any", save=tmp_path / "plan.json")

    bases = {op["name"]: op["basis"] for op in saved_job(tmp_path / "plan.json")["operators"]}
    assert (bases["int"], bases["wait"], planned(tmp_path / "plan.json")["wait"]) == (
        "measured",
        "measured",
        3,
    )
    assert "orders: 3 partitions, 50 records/s, 2,400 records waiting" in capsys.readouterr().err
    assert (committed(broker, "orders", 3), broker.groups()) == ([100, 200, 300], groups)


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
    monkeypatch.setattr("pyflink_panda.flink.kafka.time", clock)
    source = with_topics(captured).graph.sources[0].source
    assert (source.rate, source.backlog) == (600 / sum(slept), 5600)


def test_each_partitions_order_is_kept_into_an_effect(broker, tmp_path):
    """The first record is slow, so a copy of the function that is dealt the next one overtakes it."""
    broker.create("ordered", 2)
    broker.send("ordered", [(n % 2, f"{tmp_path}/{n % 2} {n // 2}") for n in range(20)])
    in_order = [list(map(str, range(10)))] * 2

    def job(group):
        env, lines = job_on(broker.servers, "ordered", bounded=True, group=group)
        hint(lines.map(user_code.note_the_first_late).name("note"), wait="20ms")
        return env

    def noted():
        lines = [(tmp_path / name).read_text().split() for name in "01"]
        for name in "01":
            (tmp_path / name).unlink()
        return lines

    with auto_parallelism(rate="1M", slots=4, on_error="fail", save=tmp_path / "plan.json"):
        job("tuned").execute()
    assert planned(tmp_path / "plan.json") == {"ordered": 2, "note": 2}
    assert noted() == in_order

    unguarded = capture(job("unguarded"), {})
    execute(unguarded, laid_out(unguarded.graph, "parallelism", note=3))
    assert noted() != in_order


def test_windows_fire_because_no_source_subtask_is_idle(broker, tmp_path):
    broker.create("timed", 2)
    broker.send("timed", [(n % 2, str(100 * n)) for n in range(25)])

    def job(folder):
        env, lines = job_on(broker.servers, "timed", CHECKPOINTED, group=folder.name)
        times = hint(lines.map(int, Types.LONG()), wait="20ms")
        strategy = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(
            user_code.ValueAsTime()
        )
        timed = times.assign_timestamps_and_watermarks(strategy).name("marks")
        seconds = timed.key_by(bool).window(TumblingEventTimeWindows.of(Time.seconds(1)))
        write(seconds.reduce(max), folder / "windows")
        write(timed, folder / "records")
        return env

    all_live = "timed.partitions=2"
    with auto_parallelism(pilot="off", slots=4, hint=all_live, on_error="fail", save=tmp_path / "plan.json"):
        tuned = job(tmp_path / "tuned").execute_async()
    try:
        wait_until(lambda: "1900" in written(tmp_path / "tuned/windows"))
    finally:
        tuned.cancel().result()
    assert [planned(tmp_path / "plan.json")[name] for name in ("timed", "marks")] == [2, 2]

    unguarded = capture(job(tmp_path / "idle"), {})
    layout = laid_out(unguarded.graph, "parallelism", timed=3, int=3, marks=3)
    with (
        applied(unguarded, layout) as wide,
        running(java_environment(unguarded.environment), wide.stream_graph),
    ):
        for count in range(25, 29):  # Each round takes a checkpoint, and watermarks come as often.
            wait_until(lambda count=count: len(written(tmp_path / "idle/records")) >= count)
            broker.send("timed", [(count % 2, str(1000 * count))])
    assert written(tmp_path / "idle/windows") == []


def marked_at_the_source(broker, topic, folder, settings=None):
    strategy = WatermarkStrategy.for_monotonous_timestamps()
    env, lines = job_on(broker.servers, topic, CHECKPOINTED | (settings or {}), watermarks=strategy)
    write(hint(lines.map(int), wait="20ms"), folder / "out")
    return env


def test_a_restored_source_gets_no_more_subtasks_than_its_state_has_partitions(broker, tmp_path):
    broker.create("grown", 2)
    broker.send("grown", [(0, "0"), (1, "1")])
    job = marked_at_the_source(broker, "grown", tmp_path).execute_async()._j_job_client
    wait_until(lambda: len(written(tmp_path / "out")) == 2)
    savepoint = stopped_with_a_savepoint(job, tmp_path)
    broker.admin.create_partitions({"grown": NewPartitions(4)})
    with contextlib.closing(KafkaProducer(bootstrap_servers=broker.servers)) as informed:
        for partition in (2, 3):
            informed.send("grown", b"2", partition=partition).get(60)

    def width(path):
        env = marked_at_the_source(
            broker, "grown", tmp_path, path and {"execution.state-recovery.path": path}
        )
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
        captured = with_topics(table_job(tables, "INSERT INTO nowhere SELECT number(n) FROM pending"))
        assert measure(captured, Options())[0]["map-2"].basis is Basis.MEASURED
        writer.abort_transaction()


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

    with pytest.raises(SystemExit), auto_parallelism(slots=3, dry_run=True, save=tmp_path / "plan.json"):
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


def test_an_upsert_topic_is_never_dealt_out(broker):
    broker.create("prices", 2)
    formats = {"connector": "upsert-kafka", "key.format": "json", "value.format": "json"}
    tables = tables_on(broker, "prices", "k BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT", **formats)
    tables.create_temporary_function("slow", udf(user_code.wait, result_type="BIGINT"))
    tables.execute_sql("CREATE TABLE nowhere (k BIGINT, v BIGINT) WITH ('connector' = 'blackhole')")
    captured = with_topics(table_job(tables, "INSERT INTO nowhere SELECT k, slow(v) FROM prices"))
    graph = captured.graph
    (edge,) = (edge for edge in graph.edges if graph[edge.downstream].name == "slow")
    classes = [set(tied.members) for tied in classes_for(captured, order="any")]
    assert any({edge.upstream, edge.downstream} <= members for members in classes)


@pytest.mark.parametrize(
    ("topic", "line"),
    [
        ("empty", "its topic is empty"),
        ("missing", r"Kafka at \S+ does not have its topic"),
        ("unreachable", r"Kafka at \S+ did not answer within 4 s"),
    ],
)
def test_a_topic_that_gives_no_sample_gets_a_line_and_a_next_step(broker, capsys, topic, line):
    if topic == "empty":
        broker.create(topic, 2)
    env, lines = job_on(f"127.0.0.1:{free_ports(1)[0]}" if topic == "unreachable" else broker.servers, topic)
    lines.map(user_code.compute).print()
    dry_run(env)
    said = capsys.readouterr().err
    assert re.search(f"warning: {topic}: {line}", said)
    assert "no change" in said
    assert "--panda-sample source-1=FILE" in said
    assert "missing" not in broker.admin.list_topics()


@pytest.mark.peripheral
def test_the_example(broker, tmp_path):
    broker.create("payments", 4)
    connection = ["--servers", broker.servers, "--jar", kafka_server.connector_jar()]
    flags = ["--panda-rate=1M", "--panda-slots=2", "--panda-on-error=fail", "--panda-save=plan.json"]
    ran = python(ROOT / "examples/kafka_scoring.py", *connection, "--demo=300", *flags, cwd=tmp_path)
    assert sorted(json.loads(line)["id"] for line in ran.stdout.splitlines()) == list(range(300))
    assert planned(tmp_path / "plan.json")["Score"] == 2
