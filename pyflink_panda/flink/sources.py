"""What a source reads, how much of it there is, and a sample of it for the pilot."""

import hashlib
from dataclasses import replace
from pathlib import Path

from pyflink_panda.flink.java import (
    Java,
    class_name,
    flink_class,
    get_field,
    has_field,
    items,
    java_class,
    shallow_copy,
)
from pyflink_panda.flink.transformations import Node
from pyflink_panda.graph import Origin, Source
from pyflink_panda.samples.files import SAMPLE_RECORDS

_BYTES_COUNTED = 1 << 18
_MOST_FILES_LISTED = 10_000
_LINE_FORMATS = ("TextLineInputFormat", "CsvReaderFormat")
_COMPRESSED = (".bz2", ".deflate", ".gz", ".gzip", ".xz", ".zst")


def read_source(node: Node) -> Source:
    return replace(_input_of(node), has_watermarks=_has_watermarks(node))


def _has_watermarks(node: Node) -> bool:
    """A legacy source function may emit its own."""
    if node.type != "SourceTransformation":
        return _collection(node) is None
    try:
        generator = node.java.getWatermarkStrategy().createWatermarkGenerator(None)
    except Exception:  # Only a generator with work to do looks at its context.
        return True
    return class_name(generator) != "NoWatermarksGenerator"


def _input_of(node: Node) -> Source:
    if (collection := _collection(node)) is not None:
        content = java_class("java.util.Arrays").deepHashCode(_head(collection).toArray())
        return Source(Origin.COLLECTION, collection.size(), str(content))
    source = node.java.getSource() if node.type == "SourceTransformation" else None
    if source is not None and class_name(source) == "NumberSequenceSource":
        return Source(Origin.SEQUENCE, source.getTo() - source.getFrom() + 1, str(source.getFrom()))
    if source is not None and class_name(source) == "FileSource":
        return _files(source)
    return Source(Origin.EXTERNAL)


def sample_stream(node: Node, origin: Origin, pilot_environment: Java, reader_environment: Java) -> Java:
    """A bounded stream of the source's first records. Files are read by a job in `reader_environment`."""
    record_type = node.java.getOutputType()
    if origin is Origin.COLLECTION:
        return pilot_environment.fromCollection(_head(_collection(node)), record_type)
    source, watermarks = node.java.getSource(), node.java.getWatermarkStrategy()
    if origin is Origin.SEQUENCE:
        last = min(source.getTo(), source.getFrom() + SAMPLE_RECORDS - 1)
        head = flink_class("api.connector.source.lib.NumberSequenceSource")(source.getFrom(), last)
        return pilot_environment.fromSource(head, watermarks, "sample", record_type)
    present_files = shallow_copy(source, continuousEnumerationSettings=None)
    records = reader_environment.fromSource(present_files, watermarks, "sample", record_type)
    sample = records.executeAndCollect("PANDA sample", SAMPLE_RECORDS)
    return pilot_environment.fromCollection(sample, record_type).assignTimestampsAndWatermarks(watermarks)


def _collection(node: Node) -> Java | None:
    """`from_collection` makes a legacy source function, whose input format holds the records."""
    if node.type != "LegacySourceTransformation":
        return None
    function = node.java.getOperator().getUserFunction()
    if class_name(function) != "InputFormatSourceFunction":
        return None
    input_format = function.getFormat()
    return get_field(input_format, "dataSet") if class_name(input_format) == "CollectionInputFormat" else None


def _head(collection: Java) -> Java:
    head = java_class("java.util.ArrayList")()
    head.addAll(collection.subList(0, min(collection.size(), SAMPLE_RECORDS)))
    return head


def _files(source: Java) -> Source:
    enumerator = get_field(source, "enumeratorFactory").create()
    listed = enumerator.enumerateSplits(get_field(source, "inputPaths"), 1)
    if listed.size() > _MOST_FILES_LISTED:
        return Source(Origin.FILES, None, f"{listed.size()} splits")
    splits = items(listed)
    files = sorted(
        (split.path().toString(), split.length(), split.fileModificationTime()) for split in splits
    )
    bounded = source.getBoundedness().name() == "BOUNDED"
    total_bytes = sum(size for _, size, _ in files)
    records = _count_lines(source, splits, total_bytes) if bounded else None
    shares = tuple(size / total_bytes for _, size, _ in files) if bounded and total_bytes else ()
    return Source(Origin.FILES, records, hashlib.sha256(repr(files).encode()).hexdigest(), shares)


def _count_lines(source: Java, splits: list[Java], total_bytes: int) -> int | None:
    """Exact for small local text files, and scaled up from their first bytes for large ones."""
    reader = get_field(source, "readerFormat")
    if (
        not has_field(reader, "streamFormat")
        or class_name(get_field(reader, "streamFormat")) not in _LINE_FORMATS
    ):
        return None
    lines = counted = 0
    for split in splits:
        uri = split.path().toUri()
        if uri.getScheme() not in (None, "file") or uri.getPath().endswith(_COMPRESSED):
            return None
        with Path(uri.getPath()).open("rb") as file:
            head = file.read(_BYTES_COUNTED)
        lines, counted = lines + len(head.splitlines()), counted + len(head)
        if counted >= _BYTES_COUNTED:
            break
    return round(lines * total_bytes / counted) if counted else 0
