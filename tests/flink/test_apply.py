import ast
import time
from dataclasses import replace

import pytest
import user_code
from harness import environment, numbers, write, written
from pyflink.common import Duration, WatermarkStrategy
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

from jax_model.workload import Workers
from pyflink_panda.errors import TuningError
from pyflink_panda.flink.apply import applied
from pyflink_panda.flink.capture import capture
from pyflink_panda.flink.generation import java_environment
from pyflink_panda.flink.identity import operator_ids
from pyflink_panda.flink.java import flink_class, java_class


def laid_out(graph, field, **by_name):
    """The layout as written, but for these operators and their helpers."""
    present = zip(graph.operators, getattr(graph.as_written, field), strict=True)
    return replace(
        graph.as_written,
        **{field: tuple(by_name.get(graph.shown_as(op.id).name, old) for op, old in present)},
    )


@pytest.mark.parametrize(
    ("workers", "group", "processes"),
    [(Workers.PER_SLOT, "default", 1), (Workers.PER_SLOT, "other", 2), (Workers.PER_OPERATOR, "default", 2)],
)
def test_worker_sharing_slot_groups_and_bundles_take_effect(env, tmp_path, workers, group, processes):
    first = numbers(env, 5).map(user_code.scale_and_tell).map(lambda told: told[1])
    second = first if group == "other" else first.rebalance()
    write(second.map(lambda pid: (pid, user_code.scale_and_tell(1)[1])).name("second"), tmp_path)
    captured = capture(env, {})
    layout = laid_out(captured.graph, "groups", second=group)
    layout = replace(
        layout, workers=workers, bundle_size=7, bundle_seconds=0.02, buffer_timeout_seconds=0.005
    )

    with applied(captured, layout) as generated:
        (node,) = [node for node in generated.named.values() if "second" in node.getOperatorName()]
        settings = dict(node.getOperatorFactory().getOperator().getConfiguration().toMap())
        java_environment(env).execute(generated.stream_graph)

    assert (settings["python.fn-execution.bundle.size"], settings["python.fn-execution.bundle.time"]) == (
        "7",
        "20",
    )
    assert node.getOutEdges()[0].getBufferTimeout() == 5
    assert len({pid for line in written(tmp_path) for pid in ast.literal_eval(line)}) == processes


def test_a_layout_that_flink_would_not_deploy_is_caught(env):
    numbers(env, 5).map(user_code.wait).key_by(abs).process(user_code.Trail()).print()
    captured = capture(env, {})
    graph = captured.graph
    helper_left_behind = replace(
        graph.as_written, parallelism=tuple(2 if op.name == "wait" else 1 for op in graph.operators)
    )
    with pytest.raises(TuningError, match="Flink would deploy"), applied(captured, helper_left_behind):
        pass


def test_a_savepoint_goes_from_as_written_to_tuned_and_back(tmp_path):
    """Each run reads one more file, and the count of its one key goes on."""
    (tmp_path / "in").mkdir()

    def run(number, savepoint, **widths):
        restore = {"execution.state-recovery.path": savepoint} if savepoint else {}
        env = environment({"execution.checkpointing.interval": "200 ms"} | restore)
        files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(tmp_path / "in"))
        source = files.monitor_continuously(Duration.of_millis(100)).build()
        lines = env.from_source(source, WatermarkStrategy.no_watermarks(), "files")
        counts = lines.map(user_code.wait).key_by(len).process(user_code.Trail()).map(lambda trail: trail[2])
        write(counts, tmp_path / "out")
        (tmp_path / "new").write_text("x\n")
        (tmp_path / "new").rename(tmp_path / "in" / str(number))
        captured = capture(env, {})
        with applied(captured, laid_out(captured.graph, "parallelism", **widths)) as generated:
            assert operator_ids(captured.as_written).items() <= operator_ids(generated).items()
            java = java_environment(env)
            job = java.executeAsync(generated.stream_graph) if widths else env.execute_async()._j_job_client
            deadline = time.monotonic() + 90
            while len(written(tmp_path / "out")) < number and time.monotonic() < deadline:
                time.sleep(0.1)
            stopping = job.stopWithSavepoint(
                False, str(tmp_path), flink_class("core.execution.SavepointFormatType").CANONICAL
            )
            return stopping.get(60, java_class("java.util.concurrent.TimeUnit").SECONDS)

    run(3, run(2, run(1, None), wait=2, Trail=3))
    assert sorted(written(tmp_path / "out")) == ["1", "2", "3"]
