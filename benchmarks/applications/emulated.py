"""Jobs on emulated cores: where a function would compute, it holds the GIL asleep."""

import json

from pyflink.common import Types
from pyflink.datastream import KeyedProcessFunction, MapFunction
from pyflink.datastream.state import ValueStateDescriptor

from applications.application import Application
from applications.costly import as_a_line, payment
from pyflink_panda import hint
from pyflink_panda.collect.load import Effort


@hint(pilot="live")  # Here and below: the sleep is a native call.
def assess(payment):
    Effort(held=0.006).spend()
    return payment


@hint(pilot="live")
class RunningTotal(MapFunction):
    """It must stay at 1."""

    def __init__(self):
        self.total = 0

    def map(self, payment):
        Effort(held=0.003).spend()
        self.total += payment["amount"]
        return payment | {"total": self.total}


@hint(pilot="live")
class MerchantsTotal(KeyedProcessFunction):
    def open(self, runtime_context):
        self.total = runtime_context.get_state(ValueStateDescriptor("total", Types.DOUBLE()))

    def process_element(self, payment, context):
        Effort(held=0.006).spend()
        self.total.update(total := (self.total.value() or 0.0) + payment["amount"])
        yield payment | {"total": total}


@hint(pilot="live", memory="4GB")
def score(payment):
    """Stands for a large model, which releases the GIL. Its memory is only stated, and not taken."""
    Effort(wait=0.001).spend()
    return payment


def large_model(lines):
    return lines.map(json.loads).map(assess).map(score).map(as_a_line, Types.STRING())


def serial_stage(lines):
    return lines.map(json.loads).map(assess).map(RunningTotal()).map(assess).map(as_a_line, Types.STRING())


def hot_keys(lines):
    by_merchant = lines.map(json.loads).key_by(lambda payment: payment["merchant"], Types.STRING())
    return by_merchant.process(MerchantsTotal()).map(as_a_line, Types.STRING())


def before_the_total(line):
    return line.partition('"total"')[0]


APPLICATIONS = (
    Application(
        "serial stage, emulated",
        serial_stage,
        [payment],
        order="any",
        emulated=True,
        compared_part=before_the_total,
    ),
    Application("hot keys, emulated", hot_keys, [payment], order="keyed", emulated=True),
    Application("large model, emulated", large_model, [payment], order="any", emulated=True),
)
