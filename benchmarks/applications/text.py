"""Word count and sentiment analysis."""

import itertools
import json

import sentiment as tweets
from pyflink.common import Types

from applications.application import SERIAL, Application

_WORDS = [f"word{rank}" for rank in range(1, 5001)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def sentence(rng):
    return " ".join([SERIAL, *rng.choices(_WORDS, cum_weights=_ZIPF, k=rng.randint(3, 9))])


def split(line):
    serial, *words = line.split()
    for word in words:
        yield int(serial), word, 1


def add(total, occurrence):
    return occurrence[0], total[1], total[2] + occurrence[2]


def word_count(lines):
    words = lines.flat_map(split, Types.TUPLE([Types.LONG(), Types.STRING(), Types.LONG()]))
    counts = words.key_by(lambda word: word[1], Types.STRING()).reduce(add)
    return counts.map(lambda count: f"{count[0]} {count[1]} {count[2]}\n", Types.STRING())


def word_and_count(line):
    """Which sentence brings a word to a count depends on their order."""
    return line.partition(" ")[2]


def tweet(rng):
    return json.dumps({"id": SERIAL, "text": tweets.generate_text(rng)})


def sentiment(lines):
    scores = lines.map(tweets.parse).map(tweets.clean).map(tweets.Score())
    return scores.map(lambda scored: tweets.label(scored) + "\n", Types.STRING())


APPLICATIONS = (
    Application("word count", word_count, [sentence], order="any", compared_part=word_and_count),
    Application("sentiment", sentiment, [tweet], order="any"),
)
