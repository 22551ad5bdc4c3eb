"""Gets a job's profile: from the cache, or else from a pilot."""

from jax_model.workload import Host
from pyflink_panda.explain.terminal import pilot_progress
from pyflink_panda.flink.capture import Captured
from pyflink_panda.flink.pilot import run_pilot
from pyflink_panda.host import core_speed, local_host
from pyflink_panda.options.table import Options
from pyflink_panda.profile import cache
from pyflink_panda.profile.assemble import assemble
from pyflink_panda.profile.assignments import assignments_for
from pyflink_panda.profile.values import Profile


def measure(captured: Captured, options: Options) -> tuple[Profile, Host]:
    """The host has the speed at which the functions were timed."""
    graph = captured.graph
    assignments = assignments_for(graph, options)
    if not assignments:
        return assemble(graph, {}), local_host()
    entry = cache.entry_for(graph, assignments)
    findings = cache.load(entry)
    if findings is None:
        with pilot_progress(graph, assignments) as show:
            reports = run_pilot(captured, assignments, show)
        findings = cache.Findings(1, core_speed(), reports)
        cache.store(entry, findings)
    return assemble(graph, findings.reports), local_host(findings.speed)
