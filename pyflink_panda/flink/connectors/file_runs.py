"""Reads a sample from a `FileSource`'s splits, with the source's own format."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from py4j.protocol import Py4JJavaError

from pyflink_panda.errors import TuningError, last_cause
from pyflink_panda.flink.jvm.java import Java, flink_class, loading_from
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, Sampling, stretches_of

_FETCH_SIZE = ("source.file.stream.io-fetch-size", "4kb")  # A reader decodes so much at a time.


class FileSplit(NamedTuple):
    """One of Flink's splits, with its file's address and its own size. `local` is None for a remote file."""

    address: str
    size_bytes: int
    local: Path | None
    java: Java


class FileRuns:
    """Adds runs of records to a sampler."""

    def __init__(self, reader_format: Java, sampler: Java) -> None:
        self._loader, self._sampler = reader_format.getClass().getClassLoader(), sampler
        self._format, self._settings = reader_format, flink_class("configuration.Configuration")()
        self._settings.setString(*_FETCH_SIZE)

    def take_heads(self, splits: Sequence[FileSplit], sampling: Sampling) -> None:
        """Takes the first records of splits from all over the list. A run may go on into the next split."""
        runs = min(len(splits), max(sampling.value, Sampling.LONG_RUNS.value))
        for done, run in enumerate(sampling.order_of(runs)):
            wanted = (SAMPLE_RECORDS - self._sampler.records().size()) // (runs - done)
            self.take_in_turn(splits[len(splits) * run // runs : len(splits) * (run + 1) // runs], wanted)

    def take_in_turn(self, splits: Sequence[FileSplit], wanted: int = SAMPLE_RECORDS) -> None:
        for split in splits:
            if wanted <= 0 or self._sampler.isFull():
                return
            try:
                wanted -= self._take(split.java, wanted)
            except Py4JJavaError as error:
                raise TuningError(f"{split.address} cannot be read: {last_cause(error)}") from None

    def take_lines_throughout(self, splits: Sequence[FileSplit], sampling: Sampling) -> None:
        """Takes runs from all over some local text files, each of which is one split.

        Most formats read a file only from its start. So each run is copied to a scratch file, whose path ends
        in the file's own, since that may hold a table's partition.
        """
        with tempfile.TemporaryDirectory(prefix="panda-sample-") as scratch:
            for file, lines in _runs_of_lines(splits, sampling):
                if self._sampler.isFull():
                    return
                copy = Path(scratch, *file.resolve().parts[1:])
                copy.parent.mkdir(parents=True, exist_ok=True)
                size = copy.write_bytes(b"".join(lines))
                path = flink_class("core.fs.Path")(f"file:{copy}")
                split = flink_class("connector.file.src.FileSourceSplit")("run", path, 0, size, 0, size)
                with contextlib.suppress(Py4JJavaError):  # The run may begin inside a quoted field.
                    self._take(split, len(lines))

    def _take(self, split: Java, count: int) -> int:
        with loading_from(self._loader):
            return int(self._sampler.takeFromFile(self._format, split, self._settings, count))


def _runs_of_lines(splits: Sequence[FileSplit], sampling: Sampling) -> Iterator[tuple[Path, list[bytes]]]:
    """Gives a run of lines from each of some equal parts of the files, with its file."""
    ends = list(itertools.accumulate(split.size_bytes for split in splits))
    heads = (
        _lines_within(x.local, 0, min(x.size_bytes, ends[-1] // sampling.value), sampling.run_records)
        for x in splits[: sampling.value]
        if x.local
    )
    room = 3 * max((sum(map(len, lines)) for lines in heads), default=0)  # Later lines may be longer.
    for start, stop in stretches_of(ends[-1], room, sampling):
        wanted = sampling.run_records
        for split, end in zip(splits, ends, strict=True):
            before = end - split.size_bytes
            if wanted and split.local and start < end and before < stop:
                lines = _lines_within(split.local, max(start - before, 0), stop - before, wanted)
                wanted -= len(lines)
                yield from [(split.local, lines)] if lines else []


def _lines_within(path: Path, start: int, stop: int, most: int) -> list[bytes]:
    """The first lines that begin between two offsets."""
    lines: list[bytes] = []
    with path.open("rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while len(lines) < most and file.tell() < stop and (line := file.readline()):
            lines.append(line)
    return lines
