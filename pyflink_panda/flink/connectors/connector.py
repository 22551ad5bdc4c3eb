"""The protocol that each kind of source implements, and the values that it takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pyflink_panda.core.source import Origin, Source
from pyflink_panda.flink.jvm.java import Java, class_name, flink_class
from pyflink_panda.flink.jvm.transformations import Node
from pyflink_panda.profile.samples.runs import Sampling

_APPEND_ONLY_FORMATS = ("Json", "Csv", "Avro", "Raw", "Pb")  # How their deserializers' names begin.


@dataclass(frozen=True)
class FlinkSource:
    """A source transformation of a DataStream or Table job, with the object in it that reads.

    `java` is Flink's `Source`. If the source `is_legacy`, it is a `SourceFunction` or an `InputFormat`, or
    None where the transformation has neither.
    """

    node: Node
    java: Java
    is_legacy: bool

    @staticmethod
    def of(node: Node) -> "FlinkSource":
        if node.type == "SourceTransformation":
            return FlinkSource(node, node.java.getSource(), is_legacy=False)
        function = node.java.getOperator().getUserFunction() if node.user_function else None
        if function is not None and node.user_function == "InputFormatSourceFunction":
            function = function.getFormat()
        return FlinkSource(node, function, is_legacy=True)

    @property
    def is_bounded(self) -> bool:
        return bool(self.node.java.getBoundedness().name() == "BOUNDED")

    @property
    def source_class(self) -> str:
        """The simple name of the `Source`'s class. Empty for a legacy source."""
        return "" if self.is_legacy else class_name(self.java)

    @property
    def legacy_class(self) -> str:
        """The simple name of the `SourceFunction`'s or `InputFormat`'s class. Empty for any other source."""
        return class_name(self.java) if self.is_legacy and self.java is not None else ""


class SampleRequest(NamedTuple):
    """Asks for a sample in a Java `environment`, to stand `in_place_of` the node that emits the records."""

    environment: Java
    in_place_of: Node
    sampling: Sampling


class RemoteQuery(NamedTuple):
    """Asks a source's service to complete what is `known`.

    `splits_only`: a saved plan is being checked, which needs neither rate nor sample.
    `restoring`: the job starts from a savepoint, and not from the source's configured position.
    `partitions`: the user's hint, which counts if the service does not answer.
    """

    source: FlinkSource
    known: Source
    splits_only: bool
    restoring: bool
    partitions: int | None = None


class RemoteAnswer(NamedTuple):
    """The completed source, and bounded Flink `Source`s: of its `newest` records, and of a long `history`."""

    source: Source
    newest: Java | None = None
    history: Java | None = None


class Connector(Protocol):
    """One kind of source. A connector subclasses this, and overrides the defaults that it can improve on."""

    origin: Origin

    def recognises(self, source: FlinkSource) -> bool:
        """Whether the source is of this kind."""

    def describe(self, source: FlinkSource) -> Source:
        """The size, splits and digest of the input. Every capture calls this, so it queries no service."""
        return Source(self.origin)

    def may_emit_updates(self, source: FlinkSource) -> bool:
        """Whether a table's source may be a changelog. It is asked where the SQL planner does not say."""
        return True

    def sample(self, source: FlinkSource, request: SampleRequest) -> Java | None:
        """A bounded transformation of some records, for an origin that is replayable and not remote."""
        return None

    def whole(self, source: FlinkSource, environment: Java) -> Java:
        """A transformation of all the records, at full speed, for the same origins as `sample`."""
        if source.is_legacy:
            return bounded_function(
                source.node, source.node.java.getOperator().getUserFunction(), environment
            )
        return in_place_of(source.node, source.java, environment)

    def query(self, queries: Sequence[RemoteQuery]) -> list[RemoteAnswer]:
        """Counts splits, measures rates and finds samples, for an origin that is remote.

        All of a job's sources of this kind come in one call, so that they can share a pause. A service that
        does not answer is no error: it becomes the source's `trouble`.
        """
        return [RemoteAnswer(query.known) for query in queries]


def in_place_of(node: Node, source: Java, environment: Java) -> Java:
    """The transformation of another Flink `Source`, with the node's own type and watermarks."""
    watermarks = flink_class("api.common.eventtime.WatermarkStrategy").noWatermarks()
    if node.type == "SourceTransformation":
        watermarks = node.java.getWatermarkStrategy()
    return environment.fromSource(source, watermarks, "sample", node.java.getOutputType()).getTransformation()


def bounded_function(node: Node, function: Java, environment: Java) -> Java:
    """The transformation of a legacy `SourceFunction` that ends, with the node's own type."""
    transformation = environment.addSource(function, "sample", node.java.getOutputType()).getTransformation()
    transformation.setBoundedness(flink_class("api.connector.source.Boundedness").BOUNDED)
    return transformation


def is_append_only(deserializer: Java) -> bool:
    """Whether a table format's deserializer is known to emit nothing but inserts."""
    return class_name(deserializer).startswith(_APPEND_ONLY_FORMATS)
