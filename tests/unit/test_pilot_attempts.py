"""Where a sample is taken, and when a pilot that went wrong is run again."""

from collections import Counter
from dataclasses import replace

import pytest
from graphs import function, keyed, line, report, sink, source

from jax_model.workload import Kind, Window
from pyflink_panda.core.graph import Operator, Relation
from pyflink_panda.core.options import Options
from pyflink_panda.profile.assignments import assignments_for
from pyflink_panda.profile.attempts import first_attempt, kept_after_a_failure, next_attempt
from pyflink_panda.profile.keys import keys_from
from pyflink_panda.profile.samples.runs import SAMPLE_RECORDS, Sampling, event_rate, runs_among


@pytest.mark.parametrize("records", [0, 1, 2000, 2001, 2099, 10**9])
@pytest.mark.parametrize("sampling", Sampling)
def test_runs_fill_the_sample_and_never_overlap(records, sampling):
    positions = [at for run in runs_among(records, sampling) for at in run]
    assert len(set(positions)) == len(positions) == min(records, SAMPLE_RECORDS)
    assert all(0 <= at < records for at in positions)


@pytest.mark.parametrize("keys", [1000, 10_000, 50_000])
def test_keys_that_come_in_a_cycle_are_not_missed(keys):
    seen = Counter(at % keys for run in runs_among(1_000_000, Sampling.SHORT_RUNS) for at in run)
    assert keys_from(tuple(sorted(seen.values(), reverse=True))).count > keys / 2


def attempt_at(*steps, records=10_000, **options):
    graph = line(source(records=records), *steps, sink())
    return graph, first_attempt(graph, assignments_for(graph, Options(**options)))


@pytest.mark.parametrize(
    ("step", "records", "sampling"),
    [
        (keyed("a"), 10_000, Sampling.SHORT_RUNS),
        (keyed("a"), 2000, Sampling.HEAD),
        (keyed("a", Kind.WINDOW, window=Window("tumbling")), 10_000, Sampling.LONG_RUNS),
        (Operator("a", "a", Kind.WATERMARKS), 10_000, Sampling.LONG_RUNS),
        (keyed("a", Kind.CO_PROCESS), 10_000, Sampling.HEAD),
    ],
)
def test_a_sample_is_as_scattered_as_the_jobs_work_allows(step, records, sampling):
    assert attempt_at(step, records=records)[1].sampling is sampling


@pytest.mark.parametrize(
    ("step", "pilot", "is_repeated"),
    [(keyed, "safe", True), (function, "safe", False), (keyed, "live", False)],
)
def test_only_what_remembers_and_has_no_effects_gets_another_try_on_the_head(step, pilot, is_repeated):
    graph, first = attempt_at(step("a"), pilot=pilot)
    reports = {"a": report("a", stopped="raised KeyError", crashed=True)}
    second = next_attempt(graph, first, reports, has_failed=False)
    assert second == (first._replace(sampling=Sampling.HEAD) if is_repeated else None)
    assert not (second and next_attempt(graph, second, reports, has_failed=False))


def test_a_function_that_ended_its_worker_is_left_out_once():
    graph, first = attempt_at(function("a"), function("b"))
    reports = kept_after_a_failure(
        {"a": report("a", finished=False), "b": replace(report("b"), is_starting=True)}
    )
    second = next_attempt(graph, first, reports, has_failed=True)
    assert [str(each.refusal) for each in second.assignments] == ["None", "ended its worker process"]
    assert str(reports["a"].stopped) == "was cut short when the pilot failed"
    assert next_attempt(graph, second, reports, has_failed=True) is None


def test_sql_that_fails_behind_the_last_function_is_left_out():
    graph, first = attempt_at(function("a"), Operator("calc", "calc", Kind.MAP, relation=Relation()))
    second = next_attempt(graph, first, {"a": report("a")}, has_failed=True)
    assert [each.operator_id for each in second.assignments] == ["a"]


@pytest.mark.parametrize(("step_millis", "rate"), [(1, 200), (1000, 200), (5000, 0)])
def test_the_rate_in_event_time_leaves_out_the_gaps_between_runs(step_millis, rate):
    positions = (at for run in runs_among(10**6, Sampling.LONG_RUNS) for at in run)
    times = Counter(5 * at // step_millis * step_millis for at in positions)
    assert event_rate(times) == pytest.approx(rate, rel=0.3)
