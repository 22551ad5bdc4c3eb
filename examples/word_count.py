"""A running count of each word. Tuned by a `with` block.

python examples/word_count.py > counts.txt
"""

import argparse
import random

from pyflink.common import Types
from pyflink.datastream import StreamExecutionEnvironment

from pyflink_panda import auto_parallelism


def generate_lines(count: int) -> list[str]:
    """About six words to a line, drawn from a Zipf distribution."""
    rng = random.Random(1)
    words, weights = [f"word{rank}" for rank in range(1, 501)], [1 / rank for rank in range(1, 501)]
    return [" ".join(rng.choices(words, weights, k=rng.randint(3, 9))) for _ in range(count)]


def split(line):
    for word in line.split():
        yield word, 1


def add(total, occurrence):
    return total[0], total[1] + occurrence[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000)
    records = parser.parse_args().records

    env = StreamExecutionEnvironment.get_execution_environment()
    env.set_parallelism(1)
    (
        env.from_collection(generate_lines(records), Types.STRING())
        .flat_map(split, Types.TUPLE([Types.STRING(), Types.LONG()]))
        .key_by(lambda pair: pair[0])
        .reduce(add)
        .print()
    )
    with auto_parallelism(order="any"):  # Counting gives the same counts in any order.
        env.execute("word count")


if __name__ == "__main__":
    main()
