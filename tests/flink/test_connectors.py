"""Each DataStream connector that needs no service, in one job. Tables and topics have tests of their own."""

from pyflink.common import Types, WatermarkStrategy
from pyflink.datastream import DataStream
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat
from pyflink.datastream.connectors.number_seq import NumberSequenceSource

from pyflink_panda.flink.capture.job import capture
from pyflink_panda.flink.connectors.connector import SampleRequest
from pyflink_panda.flink.connectors.registry import sample_stream
from pyflink_panda.flink.jvm.generation import java_environment
from pyflink_panda.flink.jvm.java import flink_class
from pyflink_panda.flink.pilot.environment import local_environment
from pyflink_panda.flink.remote_sources import with_remote_sources
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, Sampling


def test_each_source_is_described_and_sampled_by_its_connector(env, tmp_path):
    (tmp_path / "a").write_text("one\ntwo\nsix\n")
    (tmp_path / "b").write_text("ten\n")
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(tmp_path)).build()
    env.from_collection(["x", "y"], Types.STRING()).print()
    env.from_source(
        NumberSequenceSource(5, 10_004), WatermarkStrategy.no_watermarks(), "n", Types.LONG()
    ).print()
    env.from_source(files, WatermarkStrategy.for_monotonous_timestamps(), "lines", Types.STRING()).print()
    DataStream(java_environment(env).socketTextStream("127.0.0.1", 1)).print()  # It never runs.
    captured = capture(env, {})
    assert with_remote_sources(captured) is captured

    operators = {operator.source.origin.name: operator for operator in captured.graph.sources}
    sources = {name: operator.source for name, operator in operators.items()}
    assert {name: (each.records, each.splits, each.has_watermarks) for name, each in sources.items()} == {
        "collection": (2, (), False),
        "sequence": (10_000, (), False),
        "files": (4, (0.75, 0.25), True),
        "unknown": (None, (), True),
    }
    assert [name for name, each in sources.items() if each.lateness_depends_on_parallelism] == ["files"]
    assert [name for name, each in sources.items() if each.lacks_a_sample and each.is_a_log] == ["unknown"]

    def sample(name):
        node = captured.transformations.nodes[captured.nodes[operators[name].id]]
        pilot = local_environment(captured)
        if (transformation := sample_stream(node, SampleRequest(pilot, node, Sampling.HEAD))) is None:
            return None
        stream = flink_class("streaming.api.datastream.DataStream")(pilot, transformation)
        return sorted(stream.executeAndCollect(2 * SAMPLE_RECORDS).toString()[1:-1].split(", "))

    assert {name: sample(name) for name in operators} == {
        "collection": ["x", "y"],
        "sequence": sorted(map(str, range(5, 5 + SAMPLE_RECORDS))),
        "files": ["one", "six", "ten", "two"],
        "unknown": None,
    }
