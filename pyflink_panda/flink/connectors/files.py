"""Flink's `FileSource`, which SQL's `filesystem` tables use too, and the older `read_text_file`."""

import hashlib
from dataclasses import replace
from pathlib import Path

from pyflink_panda.core.source import Origin, Source
from pyflink_panda.flink.connectors.connector import Connector, FlinkSource, SampleRequest, is_append_only
from pyflink_panda.flink.connectors.file_runs import FileRuns, FileSplit
from pyflink_panda.flink.connectors.file_sizes import COMPRESSED, count_lines, count_parquet_rows
from pyflink_panda.flink.connectors.sampler import new_sampler, stream_in_place_of
from pyflink_panda.flink.jvm.java import (
    Java,
    class_name,
    flink_class,
    get_field,
    has_field,
    items,
    java_array,
)
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, Sampling

_MOST_SPLITS_LISTED = 10_000
_LINE_FORMATS = ("TextLineInputFormat", "CsvReaderFormat", "DeserializationSchemaAdapter")
_WRAPPING_FIELDS = ("readerFormat", "wrapped", "format", "streamFormat")


class FileConnector(Connector):
    origin = Origin("files", reads_splits_in_turn=True)

    def recognises(self, source: FlinkSource) -> bool:
        return source.source_class == "FileSource"

    def describe(self, source: FlinkSource) -> Source:
        """Lists the files with the source's own enumerator. A watched folder has no known size or splits."""
        file_source = self._file_source(source)
        listed = _enumerated(file_source)
        if listed.size() > _MOST_SPLITS_LISTED:
            return Source(self.origin, digest=f"{listed.size()} splits")
        splits = self._splits(source, listed)
        files = [(split.address, split.size_bytes, split.java.fileModificationTime()) for split in splits]
        digest = hashlib.sha256(repr(files).encode()).hexdigest()
        if not source.is_bounded:
            return Source(self.origin, digest=digest)
        total_bytes = sum(split.size_bytes for split in splits)
        shares = tuple(split.size_bytes / total_bytes for split in splits) if total_bytes else ()
        return Source(self.origin, _count_records(file_source, splits), digest, shares)

    def may_emit_updates(self, source: FlinkSource) -> bool:
        file_format = _innermost_format(source.java)
        if not has_field(file_format, "deserializationSchema"):
            return False
        return not is_append_only(get_field(file_format, "deserializationSchema"))

    def sample(self, source: FlinkSource, request: SampleRequest) -> Java | None:
        """Reads from the files that exist now. Only a local text file can be entered in the middle."""
        file_source = self._file_source(source)
        splits = self._splits(source, _enumerated(file_source))
        sampler = new_sampler(request.in_place_of.java.getOutputType(), request.environment)
        runs = FileRuns(get_field(file_source, "readerFormat"), sampler)
        records = _count_records(file_source, splits)
        is_plain_text = _has_lines(file_source) and all(
            split.local and split.local.suffix not in COMPRESSED for split in splits
        )
        if records is not None and records <= SAMPLE_RECORDS:
            runs.take_in_turn(splits)
        elif request.sampling is not Sampling.HEAD and is_plain_text:
            runs.take_lines_throughout(splits, request.sampling)
        else:
            runs.take_heads(splits, request.sampling)
        return stream_in_place_of(request.in_place_of, sampler, request.environment)

    def _file_source(self, source: FlinkSource) -> Java:
        return source.java

    def _splits(self, source: FlinkSource, listed: Java) -> list[FileSplit]:
        """The first of the listed splits, sorted by address."""
        found = []
        for split in items(listed.subList(0, min(listed.size(), _MOST_SPLITS_LISTED))):
            uri = split.path().toUri()
            local = Path(uri.getPath()) if uri.getScheme() in (None, "file") else None
            found.append(FileSplit(uri.toString(), split.length(), local, split))
        return sorted(found, key=lambda split: split.address)


class TextFileConnector(FileConnector):
    """`read_text_file`, which lists splits in one operator and reads them in the next."""

    origin = Origin("text file", has_a_reader=True)

    def recognises(self, source: FlinkSource) -> bool:
        is_a_monitor = source.legacy_class == "ContinuousFileMonitoringFunction"
        return is_a_monitor and class_name(get_field(source.java, "format")) == "TextInputFormat"

    def describe(self, source: FlinkSource) -> Source:
        """The operator that lists the splits is no parallel one, however many files there are."""
        return replace(super().describe(source), splits=())

    def _file_source(self, source: FlinkSource) -> Java:
        text = get_field(source.java, "format")
        lines = flink_class("connector.file.src.reader.TextLineInputFormat")(text.getCharsetName())
        paths = java_array(list(text.getFilePaths()), flink_class("core.fs.Path"))
        return flink_class("connector.file.src.FileSource").forRecordStreamFormat(lines, paths).build()

    def _splits(self, source: FlinkSource, listed: Java) -> list[FileSplit]:
        """Leaves out the files in a folder's subfolders, which a FileSource would read too."""
        splits = super()._splits(source, listed)
        given = get_field(source.java, "format").getFilePaths()[0]
        depth = given.makeQualified(given.getFileSystem()).depth()
        return [split for split in splits if split.java.path().depth() <= depth + 1]


def _enumerated(file_source: Java) -> Java:
    enumerator = get_field(file_source, "enumeratorFactory").create()
    return enumerator.enumerateSplits(get_field(file_source, "inputPaths"), 1)


def _innermost_format(source: Java) -> Java:
    """The format that reads the bytes. SQL wraps it in others that project, limit, and add metadata."""
    while name := next((name for name in _WRAPPING_FIELDS if has_field(source, name)), None):
        source = get_field(source, name)
    return source


def _has_lines(file_source: Java) -> bool:
    return class_name(_innermost_format(file_source)) in _LINE_FORMATS


def _count_records(file_source: Java, splits: list[FileSplit]) -> int | None:
    """The records in local text or Parquet files. None for any other."""
    files = list(dict.fromkeys(split.local for split in splits if split.local))
    if any(split.local is None for split in splits):
        return None
    if _has_lines(file_source):
        return count_lines(files)
    return count_parquet_rows(files) if "Parquet" in class_name(_innermost_format(file_source)) else None
