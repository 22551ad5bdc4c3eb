"""Has classes of its own in records, keys and state. The tests load it as `__main__`."""

import enum
import functools
from dataclasses import dataclass

from pyflink.common import Types
from pyflink.datastream import KeyedProcessFunction, MapFunction
from pyflink.datastream.state import ValueStateDescriptor


class Parity(enum.Enum):
    EVEN = 0
    ODD = 1


@dataclass(frozen=True)
class Total:
    parity: Parity
    amount: int


class Sum(KeyedProcessFunction):
    def open(self, runtime_context):
        self.total = runtime_context.get_state(ValueStateDescriptor("total", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, record, _context):
        before = self.total.value() or Total(record.parity, 0)
        assert (type(before), before.parity) == (Total, record.parity)
        self.total.update(total := Total(record.parity, before.amount + record.amount))
        yield total.parity.name, total.amount


class Make(MapFunction):
    @functools.lru_cache(maxsize=8)  # noqa: B019
    def parity_of(self, digit):
        return Parity(int(digit) % 2)

    def map(self, number):
        return Total(self.parity_of(str(number)[-1]), 1)


def summed(numbers, key):
    records = numbers.map(Make()).name("make")
    return records.key_by(key).process(Sum())
