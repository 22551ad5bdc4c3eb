"""Records that the job itself holds: PyFlink's collections and data frames, and SQL's `VALUES`."""

import hashlib

from pyflink_panda.core.source import Origin, Source
from pyflink_panda.flink.connectors.connector import (
    Connector,
    FlinkSource,
    SampleRequest,
)
from pyflink_panda.flink.connectors.sampler import new_sampler, runs_of, stream_in_place_of
from pyflink_panda.flink.jvm.java import Java, get_field, java_class
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, runs_among

_COLLECTION, _VALUES, _DATA_FRAME = "CollectionInputFormat", "ValuesInputFormat", "ArrowSourceFunction"


class CollectionConnector(Connector):
    origin = Origin("collection")

    def recognises(self, source: FlinkSource) -> bool:
        return source.legacy_class in (_COLLECTION, _VALUES, _DATA_FRAME)

    def describe(self, source: FlinkSource) -> Source:
        if source.legacy_class == _DATA_FRAME:
            return self._describe_data_frame(get_field(source.java, "arrowData"))
        if source.legacy_class == _VALUES:  # The planner's description lists each row in braces.
            transformation = source.node.java
            rows = (transformation.getDescription() or transformation.getName()).count("{ ")
            return Source(self.origin, rows)
        records = get_field(source.java, "dataSet")
        content = java_class("java.util.Arrays").deepHashCode(records.toArray())
        return Source(self.origin, records.size(), str(content))

    def may_emit_updates(self, source: FlinkSource) -> bool:
        return False

    def sample(self, source: FlinkSource, request: SampleRequest) -> Java | None:
        node = source.node
        if source.legacy_class != _COLLECTION:
            whole, rows = self.whole(source, request.environment), self.describe(source).records or 0
            return runs_of(whole, rows, request.sampling) if rows > SAMPLE_RECORDS else whole
        records = java_class("java.util.ArrayList")()
        records.addAll(get_field(source.java, "dataSet"))
        sampler = new_sampler(node.java.getOutputType(), request.environment)
        for run in runs_among(records.size(), request.sampling):
            sampler.takeItems(records, run.start, len(run))
        return stream_in_place_of(node, sampler, request.environment)

    def _describe_data_frame(self, batches: Java) -> Source:
        """PyFlink splits a data frame evenly, so the first batch stands for all."""
        if not len(batches):
            return Source(self.origin, 0)
        import pyarrow  # Slow, and loaded already by a job that has a data frame.

        first = bytes(batches[0])
        rows = pyarrow.ipc.read_record_batch(pyarrow.py_buffer(first), pyarrow.schema([])).num_rows
        return Source(self.origin, rows * len(batches), hashlib.sha256(first).hexdigest())
