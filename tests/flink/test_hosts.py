"""A cluster whose job manager and task managers each have a network namespace, like hosts."""

import contextlib
import os
import re
import shutil

import pytest
import standalone
from harness import run, wait_until, written
from test_without_dependencies import JOB, RESULTS, archive, bare, with_every_lever  # noqa: F401

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"),
]
ADDRESSES = ("10.77.0.1", "10.77.0.2", "10.77.0.3")


@contextlib.contextmanager
def hosts():
    """Their names. A bridge in the first joins them, and none is linked to this machine's own network."""
    names = [f"panda-{os.getpid()}-{at}" for at in range(len(ADDRESSES))]
    with contextlib.ExitStack() as stack:
        for name in names:
            run("ip", "netns", "add", name)
            stack.callback(run, "ip", "netns", "delete", name)
        commands = [(names[0], "link add eth0 type bridge")]
        for at, name in enumerate(names[1:]):
            commands += [
                (names[0], f"link add port{at} type veth peer name eth0 netns {name}"),
                (names[0], f"link set port{at} master eth0 up"),
            ]
        for name, address in zip(names, ADDRESSES, strict=True):
            steps = (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
            commands += [(name, each) for each in steps]
        for name, command in commands:
            run("ip", "-n", name, *command.split())
        yield names


def test_a_plan_with_every_lever_runs_across_hosts(bare, archive, tmp_path):  # noqa: F811
    (job := tmp_path / "job.py").write_text(JOB)
    with_every_lever(plan := tmp_path / "plan.json")
    settings = {
        **dict.fromkeys(("python.executable", "python.client.executable"), str(bare)),
        **dict.fromkeys(("jobmanager.bind-host", "jobmanager.rpc.address"), ADDRESSES[0]),
        "taskmanager.numberOfTaskSlots": 1,
    }
    with hosts() as (first, *others), standalone.configured(tmp_path, settings) as cluster:
        cluster.add_to_lib(*standalone.HOME.glob("opt/flink-python-*.jar"))
        driver = ["--job-classname", "org.apache.flink.client.python.PythonDriver"]
        script = ["-pyfs", f"{archive},{job}", "-pym", "pyflink_panda", "job.py", tmp_path / "out"]
        manager, printed = cluster.start(
            "standalone-job", *driver, *script, "--panda-apply", plan, host=first
        )
        logs = [
            cluster.start(
                "taskmanager", f"-Dtaskmanager.host={at}", f"-Dtaskmanager.bind-host={at}", host=name
            )[1]
            for name, at in zip(others, ADDRESSES[1:], strict=True)
        ]
        wait_until(lambda: manager.poll() is not None, 200)
    assert re.search("applied plan.json: .*fanned out", printed.read_text())
    assert all(re.search(r"PANDA feeder.*\(\d/2\).* to FINISHED", log.read_text()) for log in logs)
    assert written(tmp_path / "out") == RESULTS
