"""SQL's `datagen` tables, which Flink runs as a legacy source function."""

import hashlib

from pyflink_panda.core.source import Origin, Source
from pyflink_panda.flink.connectors.connector import (
    Connector,
    FlinkSource,
    SampleRequest,
    bounded_function,
)
from pyflink_panda.flink.connectors.sampler import runs_of
from pyflink_panda.flink.jvm.java import Java, flink_class, get_field, has_field, serialized
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, Sampling

_UNLIMITED = 2**63 - 1
_MOST_ROWS_PASSED_OVER = 500_000  # For a sample. So many take the JVM about a second.
_MOST_ROWS = 2**31 - 1  # The generator counts them in an int.


class GeneratorConnector(Connector):
    origin = Origin("generator")

    def recognises(self, source: FlinkSource) -> bool:
        return source.legacy_class == "DataGeneratorSource"

    def describe(self, source: FlinkSource) -> Source:
        """A generator ends with its `number-of-rows`, or with its shortest sequence."""
        generator, rate = get_field(source.java, "generator"), get_field(source.java, "rowsPerSecond")
        fields = get_field(generator, "fieldGenerators") if has_field(generator, "fieldGenerators") else []
        sequences = [fields[at] for at in range(len(fields)) if has_field(fields[at], "valuesToEmit")]
        lengths = [get_field(each, "end") - get_field(each, "start") + 1 for each in sequences]
        if (rows := get_field(source.java, "numberOfRows")) is not None:
            lengths.append(rows)
        return Source(
            self.origin,
            records=min(lengths, default=None),
            digest=hashlib.sha256(serialized(generator)).hexdigest(),
            rate=None if lengths or rate == _UNLIMITED else rate,
        )

    def may_emit_updates(self, source: FlinkSource) -> bool:
        return False

    def sample(self, source: FlinkSource, request: SampleRequest) -> Java:
        rows = min(self.describe(source).records or 0, _MOST_ROWS_PASSED_OVER)
        if request.sampling is not Sampling.HEAD and rows > SAMPLE_RECORDS:
            return runs_of(_unthrottled(source, request.environment, rows), rows, request.sampling)
        return _unthrottled(source, request.environment, SAMPLE_RECORDS)

    def whole(self, source: FlinkSource, environment: Java) -> Java:
        return _unthrottled(source, environment, _MOST_ROWS)


def _unthrottled(source: FlinkSource, environment: Java, most_rows: int) -> Java:
    """The same generator, with no limit on its rate."""
    rows = min(get_field(source.java, "numberOfRows") or _UNLIMITED, most_rows)
    datagen = flink_class("streaming.api.functions.source.datagen.DataGeneratorSource")
    return bounded_function(
        source.node, datagen(get_field(source.java, "generator"), _UNLIMITED, rows), environment
    )
