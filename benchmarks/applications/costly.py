"""Jobs whose time goes into their own functions: in waiting, in NumPy, and in pure Python."""

import json
import random
import statistics

import numpy as np
from enrichment import Enrich
from pyflink.common import Types
from pyflink.datastream import KeyedProcessFunction, MapFunction
from pyflink.datastream.state import ValueStateDescriptor

from applications.application import SERIAL, Application
from applications.service import service_port
from async_lookup import AsyncEnrich, mapped_async

_MERCHANTS = [f"merchant{rank}" for rank in range(1, 13)]


def payment(rng):
    (merchant,) = rng.choices(_MERCHANTS, [rank**-1.2 for rank in range(1, len(_MERCHANTS) + 1)])
    fields = {
        "customer": rng.randrange(5000),
        "merchant": merchant,
        "amount": round(rng.lognormvariate(3, 1), 2),
    }
    return json.dumps({"id": SERIAL} | fields)


def as_a_line(record):
    return f"{record['id']} {json.dumps(record)}\n"


def enrichment(lines, is_async=False):
    """`Enrich` bears the hint `pilot=live`."""
    orders, port = lines.map(json.loads), service_port()
    enriched = mapped_async(orders, AsyncEnrich(port)) if is_async else orders.map(Enrich(port))
    return enriched.map(as_a_line, Types.STRING())


class NearestCases(MapFunction):
    """Scores a payment by its distance to 40,000 known cases, of which each copy holds 20 MB."""

    def open(self, runtime_context):
        self.cases = np.random.default_rng(1).standard_normal((40_000, 128), np.float32)

    def map(self, payment):
        features = np.sin(np.arange(128, dtype=np.float32) * payment["amount"] + payment["customer"])
        return payment | {"score": float(np.einsum("ij,j->i", self.cases, features).max())}


def model_scoring(lines):
    return lines.map(json.loads).map(NearestCases()).map(as_a_line, Types.STRING())


def volatility(seed, amounts, rounds):
    rng = random.Random(seed)
    means = [statistics.fmean(rng.choices(amounts, k=50)) for _ in range(rounds)]
    return max(means) - min(means)


class Volatility(KeyedProcessFunction):
    def open(self, runtime_context):
        self.recent = runtime_context.get_state(ValueStateDescriptor("recent", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, payment, context):
        amounts = [*(self.recent.value() or [])[-19:], payment["amount"]]
        self.recent.update(amounts)
        yield payment | {"volatility": volatility(payment["id"], amounts, 150)}


def hot_keys(lines):
    by_merchant = lines.map(json.loads).key_by(lambda payment: payment["merchant"], Types.STRING())
    return by_merchant.process(Volatility()).map(as_a_line, Types.STRING())


def assess(payment):
    return payment | {"risk": volatility(payment["id"], [0, payment["amount"]], 120)}


class RunningBaseline(MapFunction):
    """Learns from every payment, so it must stay at 1. Their order does not matter to its use."""

    def __init__(self):
        self.risks = []

    def map(self, payment):
        self.risks = [*self.risks[-99:], payment["risk"]]
        return payment | {"baseline": volatility(payment["id"], self.risks, 60)}


def serial_stage(lines):
    learnt = lines.map(json.loads).map(assess).map(RunningBaseline())
    return learnt.map(assess).map(as_a_line, Types.STRING())


def before_the_baseline(line):
    """A payment's baseline depends on those that came before it."""
    return line.partition('"baseline"')[0]


APPLICATIONS = (
    Application("enrichment", enrichment, [payment], order="any", can_be_async=True),
    Application("model scoring", model_scoring, [payment], order="any"),
    Application("hot keys", hot_keys, [payment], order="keyed"),
    Application("serial stage", serial_stage, [payment], order="any", compared_part=before_the_baseline),
)
