"""Runs a DataStream job's functions in PyFlink's thread mode, on the real input and with no sink."""

import os
import sys
import tempfile
from collections.abc import Sequence

from pyflink_panda.core.graph import Operator
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.jvm import configuration as keys
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.java import flink_class
from pyflink_panda.flink.jvm.transformations import Node, replace_functions
from pyflink_panda.flink.pilot.environment import local_environment
from pyflink_panda.flink.pilot.execution_modes import into_thread_mode
from pyflink_panda.flink.pilot.jvm_timing import TimedPart, timed_run
from pyflink_panda.flink.runtime.envelope import loaded_after
from pyflink_panda.profile.jvm_costs import JvmReading
from pyflink_panda.worker.kernel.syscalls import confine_this_thread

_SECONDS = 10.0


def read_in_thread_mode(captured: Captured, operators: Sequence[Operator]) -> list[JvmReading]:
    """The kernel refuses each function's thread any write, connection or process. State is on the heap."""
    java, graph = local_environment(captured), captured.graph
    configuration = Configuration.of(java)
    behind_sources = {captured.nodes[x.downstream] for op in graph.sources for x in graph.outputs(op.id)}

    def embed(node: Node) -> None:
        if node.payloads:
            into_thread_mode(node)
            replace_functions(node, [loaded_after(confine_this_thread, node.payloads[0])], configuration.java)
        if node.id in behind_sources:  # A source's own threads would inherit the confinement.
            node.java.setChainingStrategy(flink_class("streaming.api.operators.ChainingStrategy").HEAD)

    with tempfile.TemporaryDirectory(prefix="panda-") as scratch:  # A confined task cannot clear up.
        configuration.remove(keys.LOOPBACK_ADDRESS)
        configuration.set(keys.EXECUTION_MODE, "thread")
        configuration.set("python.executable", sys.executable)
        configuration.set("python.pythonpath", os.pathsep.join(map(os.path.abspath, sys.path)))
        configuration.set("io.tmp.dirs", scratch)
        return timed_run(TimedPart(captured, operators), java, _SECONDS, embed)
