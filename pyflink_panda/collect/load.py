"""The synthetic work of a training query's functions, set and counted through a shared file."""

import hashlib
import mmap
import os
import time
from pathlib import Path
from typing import NamedTuple

MOST_STEPS, _MOST_INSTANCES = 32, 1024
_BLOCK = bytes(16_384)  # Long enough that hashlib lets go of the GIL.

Record = tuple[int, int, int, float, str]  # Epoch, serial number, key, scheduled arrival, padding.


class Effort(NamedTuple):
    """Seconds for each record: in a Python loop, in native code that releases the GIL, and asleep."""

    python: float = 0.0
    native: float = 0.0
    wait: float = 0.0

    def spend(self) -> None:
        if self.python:
            until = time.thread_time() + self.python
            while time.thread_time() < until:
                for _ in range(100):
                    pass
        if self.native:
            block, until = _BLOCK * max(int(self.native / 100e-6), 1), time.thread_time() + self.native
            while time.thread_time() < until:
                hashlib.md5(block, usedforsecurity=False)
        if self.wait:
            time.sleep(self.wait)


class Board:
    """Holds the epoch, each step's effort, and a (step, count) cell for each function instance."""

    _EFFORTS, _CELLS = 1, 1 + 3 * MOST_STEPS

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("a+b") as file:
            file.truncate(8 * (self._CELLS + 2 * _MOST_INSTANCES))
            self.numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def begin_epoch(self, efforts: list[Effort]) -> int:
        """Records of earlier epochs cost nothing from now on, so a backlog drains quickly."""
        for at, seconds in enumerate(seconds for effort in efforts for seconds in effort):
            self.numbers[self._EFFORTS + at] = seconds
        self.numbers[0] += 1
        return int(self.numbers[0])

    def effort(self, step: int, epoch: int) -> Effort:
        at = self._EFFORTS + 3 * step
        return Effort(*self.numbers[at : at + 3]) if epoch == self.numbers[0] else Effort()

    def claim_counter(self, step: int) -> int:
        """The place of a counter that only the caller writes. An append is atomic, so it gives a ticket."""
        tickets = os.open(self._path.with_suffix(".tickets"), os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600)
        os.write(tickets, b".")
        cell = self._CELLS + 2 * (os.lseek(tickets, 0, os.SEEK_CUR) - 1)
        os.close(tickets)
        self.numbers[cell] = step
        return cell + 1

    def counts(self, steps: int) -> list[float]:
        totals, cells = [0.0] * steps, self.numbers[self._CELLS :].tolist()
        for step, count in zip(cells[::2], cells[1::2], strict=True):
            totals[int(step)] += count
        return totals


class Work:
    """One step's function, in each of the shapes that a query uses."""

    def __init__(self, board_path: Path, step: int, selectivity: float) -> None:
        self._board_path, self._step, self._selectivity = board_path, step, selectivity
        self._board: Board | None = None
        self._counter = 0

    def map(self, record: Record) -> Record:
        if self._board is None:
            self._board = Board(self._board_path)
            self._counter = self._board.claim_counter(self._step)
        self._board.effort(self._step, record[0]).spend()
        self._board.numbers[self._counter] += 1
        return record

    def parse(self, line: str) -> Record:
        epoch, serial, key, scheduled, padding = line.split(",")
        return self.map((int(epoch), int(serial), int(key), float(scheduled), padding))

    def filter(self, record: Record) -> bool:
        return hash((self.map(record)[1], self._step)) % 1000 < 1000 * self._selectivity

    def flat_map(self, record: Record) -> list[Record]:
        return [self.map(record)] * int(self._selectivity)

    def format(self, record: Record) -> str:
        return f"{self.map(record)[0]},{record[3]}\n"


def key_of(record: Record) -> int:
    return record[2]
