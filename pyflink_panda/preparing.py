"""Joins a captured job with what the options say about its operators. Bad targets and samples fail here."""

from dataclasses import replace

from pyflink_panda.flink.capture import Captured
from pyflink_panda.flink.samples import sample_records
from pyflink_panda.functions.digest import digest
from pyflink_panda.options.table import Options
from pyflink_panda.targets import source_rates, source_samples, with_hints


def with_options(captured: Captured, options: Options) -> Captured:
    graph = with_hints(captured.graph, options)
    source_rates(graph, options)
    samples = {
        source_id: sample_records(captured.transformations.nodes[captured.nodes[source_id]], given)
        for source_id, given in ({} if options.apply else source_samples(graph, options)).items()
    }
    operators = tuple(
        replace(op, source=replace(op.source, sample=digest(samples[op.id])))
        if op.source and op.id in samples
        else op
        for op in graph.operators
    )
    return replace(captured, graph=replace(graph, operators=operators), samples=samples)
