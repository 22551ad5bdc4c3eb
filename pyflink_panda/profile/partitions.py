"""What readings of a topic's offsets say about its source."""

from collections.abc import Mapping
from dataclasses import dataclass

Partition = tuple[str, int]  # A topic, and a number.
Offsets = Mapping[Partition, int]

RECENT_SECONDS = 60
_RECORDS_FOR_A_RATE = 100


@dataclass(frozen=True)
class Readings:
    """`earlier` are the ends `seconds` before `ends`. `recent` are where the last minute's records begin."""

    beginnings: Offsets
    recent: Offsets
    earlier: Offsets
    ends: Offsets
    seconds: float

    def since(self, offsets: Offsets) -> dict[Partition, int]:
        return {at: max(end - offsets.get(at, self.earlier[at]), 0) for at, end in sorted(self.ends.items())}

    @property
    def rate(self) -> float:
        """Between the two readings. If that was too short for a slow topic, over the last minute."""
        grown = sum(self.since(self.earlier).values())
        if grown >= _RECORDS_FOR_A_RATE:
            return grown / self.seconds
        return max(grown / self.seconds, sum(self.since(self.recent).values()) / RECENT_SECONDS)

    @property
    def weights(self) -> dict[Partition, int]:
        """Each partition's recent records; in a quiet topic all that it holds; in an empty one, equal."""
        counts = (self.since(self.recent), self.since(self.beginnings))
        return next((each for each in counts if any(each.values())), dict.fromkeys(sorted(self.ends), 1))

    def newest(self, records: int) -> dict[Partition, int]:
        """Where to start in each partition that has some, to read about that many in all."""
        held, weights = self.since(self.beginnings), self.weights
        recent = sum(weights.values())
        if recent < records:
            weights = held
        wanted = {at: -(-records * weights[at] // sum(weights.values())) for at in held if held[at]}
        return {at: self.ends[at] - min(count, held[at]) for at, count in wanted.items() if count}


def busy_readers(weights: Offsets) -> int:
    """Up to this many source subtasks, each gets records. Flink deals a topic's partitions out in turn."""
    live = [(_first_reader(topic), number) for (topic, number), weight in weights.items() if weight]
    readers = 1
    while len({(first + number) % (readers + 1) for first, number in live}) == readers + 1:
        readers += 1
    return readers


def _first_reader(topic: str) -> int:
    """As `KafkaSourceEnumerator.getSplitOwner` derives it from Java's hash of the name."""
    code = 0
    for char in topic:
        code = 31 * code + ord(char)
    return 31 * code & 0x7FFFFFFF
