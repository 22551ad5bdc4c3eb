"""Runs the manual's page on production as it stands, with real Kafka, ZooKeeper and a failover."""

import contextlib
import json
import os
import random
import re
import shutil
import statistics
import subprocess
from collections import defaultdict

import broker as kafka_server
import pytest
import standalone
from harness import ROOT, free_ports, from_flink, needs, planned, saved_job, wait_until
from test_installing import project  # noqa: F401
from test_manual import blocks
from test_without_dependencies import bare  # noqa: F401

pytestmark = [pytest.mark.long, pytest.mark.timeout(900), from_flink(1, 19)]
PAGE = [ROOT / "docs/production.md"]


def payments(count):
    rng = random.Random(1)
    return [{"id": n, "account": rng.randrange(60), "amount": rng.lognormvariate(3, 1)} for n in range(count)]


def scores_of(all_payments):
    """What the example must print. Each score depends on the account's earlier payments."""
    history, scores = defaultdict(list), set()
    for payment in all_payments:
        history[payment["account"]].append(payment["amount"])
        rng, amounts = random.Random(payment["id"]), history[payment["account"]][-20:]
        typical = [statistics.fmean(rng.choices(amounts, k=20)) for _ in range(200)]
        scores.add((payment["id"], sum(payment["amount"] > each for each in typical) / 200))
    return scores


def printed_scores(folder):
    files = folder.glob("taskmanager-*.printed")
    found = (re.findall(r'{"id": (\d+), "score": ([\d.]+)}', file.read_text()) for file in files)
    return {(int(number), float(score)) for each in found for number, score in each}


def highly_available(folder, port):
    return {
        "high-availability.type": "zookeeper",
        "high-availability.zookeeper.quorum": f"127.0.0.1:{port}",
        "high-availability.zookeeper.client.session-timeout": "6 s",
        "high-availability.storageDir": (folder / "recovery").as_uri(),
        "execution.checkpointing.interval": "1 s",
        "state.checkpoints.dir": (folder / "checkpoints").as_uri(),
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": 100,
        "heartbeat.interval": "1 s",
        "heartbeat.timeout": "15 s",
    }


def test_the_page_leads_to_a_job_that_outlives_its_job_manager(tmp_path, bare, project):  # noqa: F811
    needs(kafka_server.can_be_fetched(), "Maven, to fetch Kafka and Flink's connector")
    snapshot, gate, export, job_manager, task_manager = blocks("sh", PAGE)
    shutil.copy(ROOT / "examples/kafka_scoring.py", tmp_path)
    shutil.copy(kafka_server.connector_jar(), tmp_path / "connector.jar")
    (tmp_path / "cluster.yaml").write_text(*blocks("yaml", PAGE))
    zookeeper_port, closed_port = free_ports(2)
    interpreters = dict.fromkeys(("python.executable", "python.client.executable"), str(bare))
    sent = payments(3000)

    with contextlib.ExitStack() as stack:
        (tmp_path / "kafka").mkdir()
        broker = stack.enter_context(kafka_server.running_broker(tmp_path / "kafka"))
        broker.create("payments", 4)
        broker.send("payments", [(each["account"] % 4, json.dumps(each)) for each in sent[:2000]])
        settings = interpreters | highly_available(tmp_path, zookeeper_port)
        cluster = stack.enter_context(standalone.configured(tmp_path, settings))
        cluster.add_to_lib(tmp_path / "connector.jar", *standalone.HOME.glob("opt/flink-python-*.jar"))
        cluster.variables |= {"KAFKA": broker.servers, "PANDA": str(project)}

        def status_of(commands, **variables):
            given = os.environ | {"KAFKA": broker.servers, "PANDA": str(project)} | variables
            return subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=given, timeout=280).returncode

        assert status_of(snapshot) == 0
        no_broker = {"KAFKA": f"127.0.0.1:{closed_port}"}
        assert status_of(gate.replace("--panda-rate 3k", "--panda-rate 1M"), **no_broker) == 3
        assert status_of(gate, **no_broker) == status_of(export) == 0
        plan = saved_job(tmp_path / "plan.json")
        assert planned(tmp_path / "plan.json")["Score"] > 1

        cluster.start_zookeeper(zookeeper_port)
        first, first_said = cluster.start_in_a_shell(job_manager)
        for _ in range(plan["task_managers"]):
            cluster.start_in_a_shell(task_manager)
        stack.enter_context(cluster.supervised())
        wait_until(lambda: first.poll() is not None or len(printed_scores(tmp_path)) == 2000, 200)
        assert "PANDA: applied plan.json" in first_said.read_text()
        (job,) = (each["id"] for each in cluster.get("/jobs")["jobs"])
        widths = cluster.widths(job)
        assert max(widths) == planned(tmp_path / "plan.json")["Score"]
        done = cluster.get(f"/jobs/{job}/checkpoints")["counts"]["completed"]
        wait_until(lambda: cluster.get(f"/jobs/{job}/checkpoints")["counts"]["completed"] > done + 1)

        standalone.end(first)
        second, second_said = cluster.start_in_a_shell(job_manager)
        wait_until(lambda: f"Restoring job {job} from Checkpoint" in second_said.read_text())
        wait_until(lambda: "from INITIALIZING to RUNNING" in second_said.read_text())
        broker.send("payments", [(each["account"] % 4, json.dumps(each)) for each in sent[2000:]])
        wait_until(lambda: second.poll() is not None or len(printed_scores(tmp_path)) >= len(sent), 200)
        assert printed_scores(tmp_path) == scores_of(sent)
        assert "PANDA: applied plan.json" in second_said.read_text()
        assert cluster.widths(job) == widths
