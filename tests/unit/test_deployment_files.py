"""A FlinkDeployment and a compose file are read as clusters, and `export` writes a plan into them."""

import json
import shlex
from pathlib import Path

import pytest
from graphs import context, function, line, planned, report, sink, source
from outputs import save_plan
from ruamel.yaml import YAML
from typer.testing import CliRunner

from pyflink_panda.cli.app import app
from pyflink_panda.cluster.description import read_description
from pyflink_panda.core.context import PlanningContext

DEPLOYMENT = """\
# The orders job.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: orders
  namespace: shop
spec:
  image: orders:1  # Built each night.
  flinkVersion: v1_20
  flinkConfiguration:
    taskmanager.numberOfTaskSlots: "2"  # One for each core.
  taskManager:
    resource:
      memory: "4096m"
      cpu: 2
  job:
    parallelism: 1
    args: ["-py", "/opt/job.py", "--panda-apply", "old.json", "--topic", "orders"]
"""
COMPOSE = """\
services:
  kafka:
    image: kafka  # Not Flink's.
  jobmanager:
    command: standalone-job -py "/opt/my job.py"
  taskmanager:
    command: taskmanager
    scale: ${MANAGERS:-8}
    cpus: 2
    mem_limit: 4g
    environment:
      - TZ=UTC
      - |
        FLINK_PROPERTIES=
        jobmanager.rpc.address: jobmanager
        taskmanager.numberOfTaskSlots: 2
        taskmanager.memory.process.size: 4g  # All of it.
"""
NAME = "a: {b} #c\n- ${d} é"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cluster_in(text):
    Path("own.yaml").write_text(text)
    return read_description(Path("own.yaml"))


def plan_for(text):
    known = context(line(source(), function(NAME), sink()), report(NAME, 0.002), rate=1500, latency=0.5)
    plan = planned(PlanningContext(known.graph, known.profile, known.options, cluster_in(text)))
    save_plan(Path("plan.json"), NAME, plan)
    assert plan.layout.slots in (5, 6)
    return json.loads(Path("plan.json").read_text())


def exported(*arguments, status=0):
    ran = CliRunner().invoke(app, ["export", "plan.json", "--output", "new.yaml", "--to", *arguments])
    assert ran.exit_code == status, ran.output
    return ran.output if status else Path("new.yaml").read_text()


def documents(text):
    return list(YAML(typ="safe").load_all(text))


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (DEPLOYMENT, 32),
        (DEPLOYMENT.replace("  taskManager:\n", "  taskManager:\n    replicas: 3\n"), 3),
        (DEPLOYMENT.replace("parallelism: 1", "parallelism: 5") + "  mode: standalone\n", 3),
        (DEPLOYMENT.replace("taskmanager.numberOfTaskSlots", "taskmanager:\n      numberOfTaskSlots"), 32),
        (DEPLOYMENT.replace("resource:", "resources:\n     requests:").replace("4096m", "4Gi"), 32),
        (f"kind: Namespace\n---\n{DEPLOYMENT}", 32),
        (COMPOSE, 8),
        (COMPOSE.replace("scale: ${MANAGERS:-8}", "deploy: {replicas: 3}"), 3),
    ],
)
def test_a_deployment_file_is_read_as_it_is(text, count):
    managers = cluster_in(text).task_managers
    assert [(each.slots, each.cores, each.memory_bytes) for each in managers] == [(2, 2, 2**32)] * count


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DEPLOYMENT.replace("      cpu: 2\n", ""), "resource.cpu is missing"),
        (DEPLOYMENT.replace('"2"', "two"), "numberOfTaskSlots: expected"),
        (f"{DEPLOYMENT}---\n{DEPLOYMENT}", "one FlinkDeployment, got 2"),
        (DEPLOYMENT.replace("FlinkDeployment", "FlinkSessionJob"), "got 'FlinkSessionJob'"),
        (COMPOSE.replace("command: taskmanager", "command: sleep"), "no service has the command taskmanager"),
        (COMPOSE.replace(":-8", ""), r"scale: .*\$\{MANAGERS\}"),
    ],
)
def test_what_is_wrong_with_one_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        cluster_in(text)


def test_a_flink_deployment_gets_the_memory_and_the_plan_and_keeps_the_rest():
    saved = plan_for(DEPLOYMENT)
    text = exported("flinkdeployment", "--file", "own.yaml")
    (deployment, config_map), python = documents(text), saved["jobs"][0]["task_manager"]["python_memory_mb"]
    spec = deployment["spec"]
    assert {line for line in DEPLOYMENT.splitlines() if "4096m" not in line and "args" not in line} <= set(
        text.splitlines()
    )
    assert python >= 400
    assert spec["taskManager"] == {"resource": {"memory": f"{4096 + python}m", "cpu": 2}}
    assert spec["flinkConfiguration"]["taskmanager.memory.task.off-heap.size"] == f"{python}m"
    assert spec["job"]["args"] == [
        "-py",
        "/opt/job.py",
        "--topic",
        "orders",
        "--panda-apply",
        "/opt/panda/plan.json",
    ]
    assert spec["podTemplate"]["spec"]["volumes"][0]["configMap"]["name"] == config_map["metadata"]["name"]
    assert config_map["metadata"]["namespace"] == "shop"
    assert json.loads(config_map["data"]["plan.json"]) == saved
    assert "bundle.time" not in str(spec)


def test_a_compose_file_gets_its_replicas_and_the_plan():
    plan_for(COMPOSE)
    text = exported("compose", "--file", "own.yaml")
    services = documents(text)[0]["services"]
    assert all(comment in text for comment in ("# Not Flink's.", "# All of it."))
    assert services["taskmanager"]["scale"] == 3
    assert services["taskmanager"]["environment"][0] == "TZ=UTC"
    assert shlex.split(services["jobmanager"]["command"])[2:] == [
        "/opt/my job.py",
        "--panda-apply",
        "/opt/panda/plan.json",
    ]
    assert services["jobmanager"]["volumes"][0]["source"] == "./plan.json"


@pytest.mark.parametrize("has_its_own", [True, False])
@pytest.mark.parametrize(("kind", "text"), [("flinkdeployment", DEPLOYMENT), ("compose", COMPOSE)])
def test_what_was_exported_reads_as_the_same_task_managers_and_is_not_changed_again(kind, text, has_its_own):
    plan_for(text)
    before, first = cluster_in(text).task_managers[0], exported(kind, *["--file", "own.yaml"] * has_its_own)
    assert cluster_in(first).task_managers[0] == before
    assert exported(kind, "--file", "own.yaml") == first


def test_flinks_configuration_keeps_its_nesting_and_takes_the_settings_if_it_is_locked():
    bundle_ms = plan_for(DEPLOYMENT)["jobs"][0]["bundle_time_ms"]
    Path("own.yaml").write_text(
        "taskmanager:\n  numberOfTaskSlots: 1  # Few.\n  memory:\n    process:\n      size: 1g\n"
    )
    (written,) = documents(text := exported("flink-config", "--file", "own.yaml", "--locked"))
    assert "# Few." in text
    assert int(written["taskmanager"]["numberOfTaskSlots"]) == 2
    assert written["taskmanager"]["memory"]["process"]["size"] != "1g"
    assert written["python.fn-execution.bundle.time"] == str(bundle_ms)
    assert Path(written["panda.apply"]).samefile("plan.json")
    assert documents(exported("flink-config"))[0]["taskmanager.numberOfTaskSlots"] == "2"


def test_the_vertices_to_leave_alone_join_those_that_an_autoscaled_deployment_has():
    document, key = plan_for(DEPLOYMENT), "job.autoscaler.vertex.exclude.ids"
    assert "must leave alone; make it again" in exported("flink-config", "--autoscaler", status=2)
    document["jobs"][0]["held_vertices"] = ["a" * 32, "b" * 32]
    Path("plan.json").write_text(json.dumps(document))
    assert key not in exported("flinkdeployment", "--file", "own.yaml")
    assert documents(exported("flink-config", "--autoscaler"))[0][key] == f"{'a' * 32};{'b' * 32}"

    own = f'  flinkConfiguration:\n    job.autoscaler.enabled: "true"\n    {key}: {"c" * 32};{"a" * 32}\n'
    Path("own.yaml").write_text(DEPLOYMENT.replace("  flinkConfiguration:\n", own))
    deployment = next(x for x in documents(exported("flinkdeployment", "--file", "own.yaml")) if "spec" in x)
    assert deployment["spec"]["flinkConfiguration"][key] == ";".join(each * 32 for each in "cab")


@pytest.mark.parametrize(("own", "is_told"), [(["--file", "own.yaml"], True), ([], False)])
def test_export_says_if_the_script_itself_must_import_the_package(own, is_told):
    plan_for(DEPLOYMENT)
    ran = CliRunner().invoke(app, ["export", "plan.json", "--to", "flinkdeployment", *own])
    assert ("only if its script imports pyflink_panda" in ran.output) is is_told


def test_replicas_that_decide_the_default_parallelism_are_not_changed():
    plan_for(DEPLOYMENT)
    cluster_in(DEPLOYMENT.replace("  taskManager:\n", "  taskManager:\n    replicas: 2\n"))
    assert "default parallelism" in exported("flinkdeployment", "--file", "own.yaml", status=2)
    assert not Path("new.yaml").exists()


def test_the_plan_is_never_blended_into_a_volume_of_another_pod_template():
    plan_for(DEPLOYMENT)
    volume = "podTemplate: {spec: {volumes: [{name: scratch}]}}\n"
    cluster_in(text := DEPLOYMENT.replace("  taskManager:\n", f"  taskManager:\n    {volume}"))
    spec = documents(exported("flinkdeployment", "--file", "own.yaml"))[0]["spec"]
    assert "podTemplate" not in spec
    assert spec["jobManager"]["podTemplate"]["spec"]["volumes"][0]["name"] == "panda-plan"
    cluster_in(f"{text}  {volume}")
    assert "merge-arrays-by-name" in exported("flinkdeployment", "--file", "own.yaml", status=2)
