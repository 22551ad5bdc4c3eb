"""Flink's `NumberSequenceSource`. It is the shortest connector, and a good one to copy."""

from pyflink_panda.core.source import Origin, Source
from pyflink_panda.flink.connectors.connector import Connector, FlinkSource, SampleRequest
from pyflink_panda.flink.connectors.sampler import new_sampler, stream_in_place_of
from pyflink_panda.flink.jvm.java import Java
from pyflink_panda.profile.samples.runs import runs_among


class SequenceConnector(Connector):
    origin = Origin("sequence")

    def recognises(self, source: FlinkSource) -> bool:
        return source.source_class == "NumberSequenceSource"

    def describe(self, source: FlinkSource) -> Source:
        first, last = source.java.getFrom(), source.java.getTo()
        return Source(self.origin, records=last - first + 1, digest=str(first))

    def sample(self, source: FlinkSource, request: SampleRequest) -> Java | None:
        first, sampler = (
            source.java.getFrom(),
            new_sampler(source.node.java.getOutputType(), request.environment),
        )
        for run in runs_among(source.java.getTo() - first + 1, request.sampling):
            sampler.takeNumbers(first + run.start, len(run))
        return stream_in_place_of(source.node, sampler, request.environment)
