"""Runs a job's SQL operators at full speed on its real input, and reads their CPU time as they go."""

import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from py4j.protocol import Py4JError

from jax_model.workload import Kind
from pyflink_panda.core.graph import Operator
from pyflink_panda.flink.capture.job import Captured
from pyflink_panda.flink.connectors.connector import in_place_of
from pyflink_panda.flink.connectors.registry import whole_stream
from pyflink_panda.flink.jvm.compiled import code_in, compiled_object
from pyflink_panda.flink.jvm.configuration import Configuration
from pyflink_panda.flink.jvm.generation import environment_around, java_environment, stream_graph_of
from pyflink_panda.flink.jvm.java import (
    Java,
    class_name,
    get_field,
    java_class,
    java_list,
    set_field,
)
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.flink.pilot.environment import local_environment
from pyflink_panda.flink.pilot.rank_caches import cached_keys_of, give_room_for_all_keys
from pyflink_panda.flink.pilot.timing_stand_ins import UdfResults, cut_off, discarding, replaying
from pyflink_panda.flink.runtime.jobs import running_job
from pyflink_panda.flink.runtime.mini_cluster import MANAGED_MEMORY
from pyflink_panda.profile.jvm_costs import JvmReading, OperatorReading, is_still_compiling

SECONDS = 10.0
_SECONDS_IF_WARM = 4.0
_BATCH_INPUT_SECONDS = (1.5, 2.5)
_READING_SECONDS = 0.1
_MOST_HEAP_SHARE = 0.7
# What sets up the state backend, less all that names a folder or a service.
_OF_THE_STATE_BACKEND = r"state\.backend(\.type|\.rocksdb\.(?!.*dir$).+)?"


@dataclass(frozen=True)
class TimedPart:
    """The operators of a job that are timed. Any that runs Python is replaced by its `udf_results`."""

    captured: Captured
    operators: Sequence[Operator]
    udf_results: Mapping[str, UdfResults] = field(default_factory=dict)


def read_the_jvm(part: TimedPart, seconds: float = 0) -> list[JvmReading]:
    """Runs the operators as they are, for `SECONDS` unless others are given.

    A batch operator does most of its work when its input ends. So a batch job runs to its end on a short
    input, and then on a longer one with the JVM warm.
    """
    if not part.captured.graph.batch:
        return timed_run(part, _environment(part.captured), seconds or SECONDS)
    return [
        timed_run(part, _environment(part.captured), SECONDS, input_seconds=each)
        for each in _BATCH_INPUT_SECONDS
    ][-1]


def read_without_misses(part: TimedPart) -> list[JvmReading]:
    """Runs them again if one is a Top-N, with room in its cache for every key."""
    if not any(cached_keys(part.captured, part.operators).values()):
        return []
    return timed_run(part, _environment(part.captured), _SECONDS_IF_WARM, give_room_for_all_keys)


def timed_run(
    part: TimedPart,
    java: Java,
    seconds: float,
    edit: Callable[[Node], None] = lambda _: None,
    input_seconds: float = 0,
) -> list[JvmReading]:
    """Runs edited copies of the operators at parallelism 1, with no sink. A failure ends the readings.

    They run for up to twice the `seconds` while the JVM is still compiling their code. With `input_seconds`,
    the input ends after so long, and there are readings only if the job then finishes.
    """
    captured = part.captured
    stand_ins = {
        captured.nodes[op.id]: _whole_input(captured, op, java) for op in part.operators if op.source
    }
    ids = {captured.nodes[operator.id]: operator.id for operator in part.operators}
    outputs: dict[int, Java] = {}

    def prepared(node: Node) -> Java:
        node.java.setParallelism(1)
        node.java.setName(f"<{node.id}>")
        set_field(node.java, "slotSharingGroup", java_class("java.util.Optional").empty())
        outputs[node.id] = node.java
        if results := part.udf_results.get(ids.get(node.id, "")):
            outputs[node.id] = replaying(node, results)
        elif node.id in stand_ins and input_seconds:
            outputs[node.id] = cut_off(node.java, input_seconds)
        elif node.id in ids:
            edit(node)
        return outputs[node.id]

    captured.transformations.copy(stand_ins, prepared)
    roots = []
    for at, own in ids.items():
        behind = [captured.graph[edge.downstream] for edge in captured.graph.outputs(own)]
        sinks = [captured.node_of(each) for each in behind if each.kind is Kind.SINK]
        if sinks or all(each not in part.operators for each in behind):
            roots.append(discarding(java, outputs[at], sinks))
    stream_graph = stream_graph_of(environment_around(java), java_list(roots))[0]
    stream_graph.setJobName("PANDA timing")
    with running_job(java, stream_graph) as (job, result):
        given = [get_field(job, "miniCluster"), job.getJobID(), bool(input_seconds)]
        clock = compiled_object("PandaClock", code_in(__package__, "PandaClock"), given)
        readings = _readings(clock, result, ids, seconds)
        has_finished = result.isDone() and not result.isCompletedExceptionally()
        return readings if has_finished or not input_seconds else []


def cached_keys(captured: Captured, operators: Sequence[Operator]) -> dict[str, float]:
    """By id, how many keys each subtask of these operators has in a cache of its own."""
    return {operator.id: cached_keys_of(captured.node_of(operator)) for operator in operators}


def settings_of_the_state(captured: Captured) -> dict[str, str]:
    """The job's own state backend, and the managed memory of a local job, as entries of a configuration."""
    own, java = captured.configuration, java_environment(captured.environment)
    keys = [key for key in own.keys() if re.fullmatch(_OF_THE_STATE_BACKEND, key)]  # noqa: SIM118
    keys += [MANAGED_MEMORY] if own.is_local and own.has(MANAGED_MEMORY) else []
    settings = {key: own.get(key) for key in sorted(keys)}
    if "getStateBackend" in dir(java) and (backend := java.getStateBackend()):  # Before Flink 2.
        settings["state.backend.type"] = "rocksdb" if "RocksDB" in class_name(backend) else "hashmap"
    return settings


def _environment(captured: Captured) -> Java:
    java = local_environment(captured)
    if captured.as_written.stream_graph.getExecutionConfig().isObjectReuseEnabled():
        java.getConfig().enableObjectReuse()
    for key, value in settings_of_the_state(captured).items():
        Configuration.of(java).set(key, value)
    if captured.graph.batch:
        Configuration.of(java).set("execution.runtime-mode", "batch")
    return java


def _whole_input(captured: Captured, source: Operator, environment: Java) -> Java:
    node = captured.node_of(source)
    history = captured.history.get(source.id)
    return in_place_of(node, history, environment) if history else whole_stream(node, environment)


def _readings(clock: Java, result: Java, ids: dict[int, str], seconds: float) -> list[JvmReading]:
    """Reads the clock until the time is up, the job has ended, or its state has nearly filled the heap."""
    runtime = java_class("java.lang.Runtime").getRuntime()
    name = java_class("java.lang.management.ManagementFactory").getRuntimeMXBean().getName()  # PID@HOST
    jvm = psutil.Process(int(name.partition("@")[0]))
    readings: list[JvmReading] = []
    start = time.monotonic()
    has_ended = False
    while not has_ended:
        spent, has_ended = time.monotonic() - start, result.isDone()
        if spent > (2 * seconds if is_still_compiling(readings) else seconds):
            break
        with contextlib.suppress(Py4JError):  # The tasks are being deployed, or have ended.
            operators, compiling = _parsed(clock.read(), ids), _compiling_seconds(jvm)
            now = time.monotonic() - start
            readings.append(JvmReading(operators, sum(jvm.cpu_times()[:2]) - compiling, now, compiling))
        if runtime.totalMemory() - runtime.freeMemory() > _MOST_HEAP_SHARE * runtime.maxMemory():
            break
        time.sleep(_READING_SECONDS)
    return readings


def _parsed(text: str, ids: dict[int, str]) -> dict[str, OperatorReading]:
    found = {}
    for name, records_in, records_out, *threads in (line.split("\t") for line in text.splitlines()):
        if number := re.search(r"<(\d+)>", name):
            times = (each.split("=") for each in threads)
            seconds = {thread: int(nanos) / 1e9 for thread, nanos in times if int(nanos) >= 0}
            found[ids[int(number[1])]] = OperatorReading(int(records_in), int(records_out), seconds)
    return found


def _compiling_seconds(jvm: psutil.Process) -> float:
    """The CPU time of the JVM's compilers, which a long job needs only at first."""
    compiling = 0.0
    for thread in jvm.threads():
        with contextlib.suppress(OSError):  # Only Linux names a process's threads.
            if "Compiler" in Path(f"/proc/{jvm.pid}/task/{thread.id}/comm").read_text():
                compiling += thread.user_time + thread.system_time
    return compiling
