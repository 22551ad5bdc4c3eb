"""Copies of a watermark assigner that have drifted apart are restored with the partitions that they had."""

import broker as kafka_server
import pytest
from harness import RESTORE_PATH, needs, stopped_with_a_savepoint, wait_until, written
from restoring_jobs import started
from test_kafka import windowed

from pyflink_panda import auto_parallelism

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("quick_solver")]


def test_a_partition_that_was_behind_in_the_savepoint_has_no_late_records(tmp_path, monkeypatch):
    """Without PANDA, one assigner gets both partitions, and the one that is ahead closes the window."""
    needs(kafka_server.can_be_fetched(), "Maven, to fetch Kafka and Flink's connector")
    monkeypatch.setattr("pyflink_panda.flink.connectors.kafka._ANSWER_SECONDS", 60)
    (tmp_path / "kafka").mkdir()
    with kafka_server.running_broker(tmp_path / "kafka") as broker:
        broker.create("drift", 2)
        broker.send("drift", [(0, "10500"), (1, "400")])
        copies = dict.fromkeys(["drift", "int", "marks"], 2)
        with started(windowed(broker, "drift", tmp_path / "first"), **copies) as job:
            wait_until(lambda: len(written(tmp_path / "first/records")) == 2)
            restore = {RESTORE_PATH: stopped_with_a_savepoint(job, tmp_path)}
        broker.send("drift", [(0, "20000")])

        with started(windowed(broker, "drift", tmp_path / "written", restore)):
            wait_until(lambda: "400" in written(tmp_path / "written/windows"))

        env = windowed(broker, "drift", tmp_path / "tuned", restore)
        with auto_parallelism(pilot="off", rate=1, hint="drift.partitions=2", on_error="fail"), started(env):
            wait_until(lambda: "20000" in written(tmp_path / "tuned/records"))
            broker.send("drift", [(1, "500"), (1, "30000"), (0, "30000")])
            wait_until(lambda: "20000" in written(tmp_path / "tuned/windows"))
    assert sorted(written(tmp_path / "tuned/windows")) == ["10500", "20000", "500"]
