"""Runs a job in a layout of the test's choosing, within the guard's limits or against them."""

from dataclasses import replace

from pyflink_panda.flink.apply import applied
from pyflink_panda.flink.generation import java_environment
from pyflink_panda.guard.limits import Facts, classes_of
from pyflink_panda.guard.rules import limits_of
from pyflink_panda.options.table import Options
from pyflink_panda.profile.assemble import assemble


def laid_out(graph, field, **by_name):
    """The layout as written, but for these operators and their helpers."""
    present = zip(graph.operators, getattr(graph.as_written, field), strict=True)
    return replace(
        graph.as_written,
        **{field: tuple(by_name.get(graph.shown_as(op.id).name, old) for op, old in present)},
    )


def limits_for(captured, profile=None, **options):
    """With no profile, the pilot is off."""
    graph = captured.graph
    return limits_of(
        Facts(graph, profile or assemble(graph, {}), Options(pilot="safe" if profile else "off", **options))
    )


def classes_for(captured, profile=None, **options):
    return classes_of(captured.graph, limits_for(captured, profile, **options))


def within(graph, classes, wish):
    """`wish()` gives a parallelism for each class, which gets the nearest that it may have."""
    widths = {}
    for tied in classes:
        widths |= dict.fromkeys(tied.members, max(min(wish(), tied.most), tied.least))
    return replace(graph.as_written, parallelism=tuple(widths[operator.id] for operator in graph.operators))


def execute(captured, layout):
    with applied(captured, layout) as generated:
        java_environment(captured.environment).execute(generated.stream_graph)
