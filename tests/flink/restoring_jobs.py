"""Jobs whose chains have a max parallelism of their own.

`savepoints/flink-N/_metadata` hold what commit dc652d0 wrote for `chained_job` in the layout `RELEASED`.
To write one, run this file with that commit on the import path, and give it a folder.
"""

import contextlib
import sys
import time
from pathlib import Path

from harness import RESTORE_PATH, environment, file_sink, stopped_with_a_savepoint, vertices_of, wait_until
from layouts import laid_out
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedProcessFunction, MapFunction
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.datastream.window import CountTumblingWindowAssigner

from pyflink_panda.flink.apply.layout import applied
from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.jvm.generation import java_environment
from pyflink_panda.flink.jvm.java import flink_class

COUNTING = ("stated", "inherited", "joins")
BRANCHES = (*COUNTING, "window")
RELEASED = dict.fromkeys(BRANCHES, 2)


class Count(KeyedProcessFunction):
    def open(self, context):
        self.count = context.get_state(ValueStateDescriptor("count", Types.LONG()))

    def process_element(self, _record, _context):
        self.count.update((self.count.value() or 0) + 1)
        yield self.count.value()


class Note(MapFunction):
    def __init__(self, path, pause_seconds=0):
        self.path, self.pause_seconds = path, pause_seconds

    def map(self, record):
        time.sleep(self.pause_seconds)
        with self.path.open("a") as file:
            file.write(f"{str(record)[:9]}\n")
        return record


def noted(folder, branch):
    path = folder / branch
    return sorted(map(int, path.read_text().split("\n")[:-1])) if path.exists() else []


def restoring(savepoint, settings=None):
    restore = {RESTORE_PATH: str(savepoint)} if savepoint else {}
    return environment({"python.fn-execution.bundle.size": "1"} | restore | (settings or {}))


def ticks(env):
    """Five a second, for ever. The source keeps no state, so no savepoint names a path."""
    datagen = "streaming.api.functions.source.datagen."
    digits = flink_class(datagen + "RandomGenerator").longGenerator(1, 9)
    source = flink_class(datagen + "DataGeneratorSource")(digits, 5, None)
    return DataStream(java_environment(env).addSource(source, "ticks", Types.LONG().get_java_type_info()))


def chained_job(folder, savepoint=None, settings=None):
    """In each branch, a function of the branch's name and a sink with state follow a chain's head.

    `inherited` states its max parallelism only in the first run. `joins` is not in its head's chain.
    """
    env = restoring(savepoint, settings)
    keyed = ticks(env).key_by(bool, Types.BOOLEAN())
    heads = {branch: keyed.process(Count()).name(f"{branch} count") for branch in COUNTING}
    heads["stated"].set_max_parallelism(256)
    heads["joins"].set_max_parallelism(16).set_parallelism(2)
    heads["window"] = ticks(env).window_all(CountTumblingWindowAssigner.of(1)).reduce(max)
    heads["window"].force_non_parallel()
    for branch, head in heads.items():
        notes = head.map(Note(folder / branch), Types.LONG()).name(branch)
        nothing = notes.filter(lambda _: False).name(f"{branch} filter")
        nothing.sink_to(file_sink(folder / "out")).name(f"{branch} sink")
        for step in (head, notes, nothing) if branch == "inherited" and not savepoint else ():
            step.set_max_parallelism(4)
    return env


@contextlib.contextmanager
def started(env, **widths):
    """Gives the job's client, and ends the job. No plan is applied unless a parallelism is given."""
    with contextlib.ExitStack() as stack:
        if widths:
            captured = capture(env, {})
            tuned = stack.enter_context(applied(captured, laid_out(captured.graph, "parallelism", **widths)))
            job = java_environment(env).executeAsync(tuned.stream_graph)
        else:
            job = env.execute_async()._j_job_client
        try:
            yield job
        finally:
            with contextlib.suppress(Exception):  # Its mini-cluster is gone if it has stopped.
                job.cancel().get()


def wait_for_more(job, folder, branches):
    """Until every task runs, and each branch has noted another record. Raises what the job fails with."""
    before = {branch: len(noted(folder, branch)) for branch in branches}
    result = job.getJobExecutionResult()

    def has_more():
        if result.isDone():
            result.get()
        if any(len(noted(folder, branch)) == count for branch, count in before.items()):
            return False
        tasks = (task for vertex in vertices_of(job) for task in vertex.getTaskVertices())
        return all(task.getExecutionState().name() == "RUNNING" for task in tasks)

    wait_until(has_more)


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    with started(chained_job(scratch), **RELEASED) as client:
        wait_for_more(client, scratch, BRANCHES)
        print(
            stopped_with_a_savepoint(client, scratch), {each: noted(scratch, each)[-1] for each in COUNTING}
        )
