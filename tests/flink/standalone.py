"""A real standalone cluster on loopback, from the scripts in PyFlink's own package."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pyflink
from harness import free_ports, run, wait_until
from ruamel.yaml import YAML

from pyflink_panda.flink.jvm.version import is_at_least

HOME = Path(pyflink.__file__).parent


def _java_options():
    """What Flink needs on Java 17. Without any option, an older release would add a second collector."""
    if not is_at_least(1, 19):
        return {"env.java.opts.all": "-XX:+UseSerialGC"}
    return {"env.java.opts.all": YAML().load(HOME / "conf/config.yaml")["env"]["java"]["opts"]["all"]}


class Standalone:
    def __init__(self, folder, stack, settings):
        self.folder, self._stack, self._task_managers = folder, stack, []
        rpc, self.port = free_ports(2)
        self.settings = {
            **_java_options(),
            **dict.fromkeys(["jobmanager.bind-host", "jobmanager.rpc.address"], "127.0.0.1"),
            **dict.fromkeys(["taskmanager.bind-host", "taskmanager.host"], "127.0.0.1"),
            **dict.fromkeys(["rest.bind-address", "rest.address"], "127.0.0.1"),
            "jobmanager.rpc.port": rpc,
            "rest.port": self.port,
            "jobmanager.memory.process.size": "1g",
            "taskmanager.memory.process.size": "1728m",
            "taskmanager.numberOfTaskSlots": 2,
            "io.tmp.dirs": str(folder),
            "env.log.dir": str(folder),
            "env.pid.dir": str(folder),
            "python.executable": sys.executable,
            "python.client.executable": sys.executable,
        } | settings
        shutil.copytree(HOME / "conf", folder / "conf")
        if is_at_least(1, 19):
            YAML().dump(self.settings, folder / "conf/config.yaml")
        else:
            lines = (f"{key}: {value}\n" for key, value in self.settings.items())
            (folder / "conf/flink-conf.yaml").write_text("".join(lines))
        self.variables = os.environ | {"FLINK_CONF_DIR": str(folder / "conf"), "ROOT_LOG_LEVEL": "INFO"}

    def add_to_lib(self, *jars):
        (lib := self.folder / "lib").mkdir()
        for jar in (*HOME.glob("lib/*.jar"), *jars):
            shutil.copy(jar, lib)
        self.variables["FLINK_LIB_DIR"] = str(lib)

    def start(self, script, *arguments, host=None):
        """Gives the process, and the file that it prints to. `host` is a network namespace."""
        entering = ["ip", "netns", "exec", host] if host else []
        return self._start(script, [*entering, HOME / f"bin/{script}.sh", "start-foreground", *arguments])

    def start_in_a_shell(self, line):
        """As `start`, for a command line that begins with one of Flink's scripts."""
        return self._start(
            line.partition(".sh")[0], ["bash", "-c", f"exec {shlex.quote(str(HOME))}/bin/{line}"]
        )

    def start_zookeeper(self, port):
        settings = (
            f"dataDir={self.folder}/zookeeper\nclientPortAddress=127.0.0.1\nclientPort={port}\ntickTime=1000"
        )
        (self.folder / "zoo.cfg").write_text(settings)
        server = "org.apache.flink.shaded.zookeeper3.org.apache.zookeeper.server.ZooKeeperServerMain"
        java = ["java", "-Xmx200m", "-Dzookeeper.admin.enableServer=false", "-cp", HOME / "lib/*"]
        return self._start("zookeeper", [*java, server, self.folder / "zoo.cfg"])

    def _start(self, name, command):
        printed = self.folder / f"{name}-{len(list(self.folder.glob('*.printed')))}.printed"
        with printed.open("w") as file:
            process = psutil.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.variables,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        self._stack.callback(end, process)
        if name == "taskmanager":
            self._task_managers.append(process)
        return process, printed

    def kill_a_task_manager(self):
        end(self._task_managers[0])

    def kill_the_task_manager_of(self, worker_pid):
        (own,) = set(self._task_managers) & set(psutil.Process(worker_pid).parents())
        end(own)

    @contextlib.contextmanager
    def supervised(self):
        """Replaces a task manager that ends. Flink 2.3's may, when a busy Python task is cancelled."""
        leaving = threading.Event()

        def supervise():
            while not leaving.wait(0.5):
                for ended in [each for each in self._task_managers if each.poll() is not None]:
                    self._task_managers.remove(ended)
                    self.start("taskmanager")

        supervisor = threading.Thread(target=supervise)
        supervisor.start()
        try:
            yield
        finally:
            leaving.set()
            supervisor.join()

    def flink(self, *arguments, with_the_tests=False):
        """What the command prints. It passes the script's standard error on as its own output.

        `with_the_tests`, the script can import this folder's modules. The task managers still cannot.
        """
        paths = [self.variables.get("PYTHONPATH"), str(Path(__file__).parent) if with_the_tests else None]
        variables = self.variables | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        return run(HOME / "bin/flink", *arguments, env=variables, cwd=self.folder).stdout

    def request(self, method, path):
        with contextlib.closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path)
            return json.load(connection.getresponse())

    def get(self, path):
        return self.request("GET", path)

    def widths(self, job_id):
        return [vertex["parallelism"] for vertex in self.get(f"/jobs/{job_id}")["vertices"]]


def end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait(30)


@contextlib.contextmanager
def configured(folder, settings=None):
    """Nothing runs yet. What is started is ended on leaving."""
    with contextlib.ExitStack() as stack:
        yield Standalone(folder, stack, settings or {})


@contextlib.contextmanager
def session_cluster(folder, task_managers, settings=None):
    with configured(folder, settings) as cluster:
        manager, printed = cluster.start("jobmanager")
        for _ in range(task_managers):
            cluster.start("taskmanager")

        def all_registered():
            assert manager.poll() is None, printed.read_text()[-4000:]
            # One that waits too long for the answer registers again.
            ids = set(re.findall(r"Registering TaskManager with ResourceID (\S+)", printed.read_text()))
            return len(ids) >= task_managers

        wait_until(all_registered)
        yield cluster
