"""A lever that the product does not have is offered, priced, configured, saved, applied and shown."""

import json
from dataclasses import dataclass, replace

import pytest
from graphs import HOST, context, function, line, planned, report, sink, source
from outputs import replay, save_plan

from jax_model.analytical.model import AnalyticalModel
from jax_model.workload import Layout
from pyflink_panda.core.options import Options
from pyflink_panda.core.problem import Candidate
from pyflink_panda.errors import TuningError
from pyflink_panda.explain.summary import summary
from pyflink_panda.levers import table
from pyflink_panda.levers.setting import Setting, SettingLever
from pyflink_panda.live.manifest import decoded, encoded
from pyflink_panda.live.manifest_building import manifest_of
from pyflink_panda.trial.subgraph import Subgraph
from pyflink_panda.trial.surrogate import surrogate_after

CACHE = Setting("lookup.cache-size", field="lookup_cache_size", saved_as="lookup_cache_size", label="Cache")
USERS = ["levers.table", "solve.problem_building", "explain.summary"]
USERS += ["planfile.writing", "planfile.reading", "planfile.checking"]


@dataclass(frozen=True)
class LayoutWithACache(Layout):
    lookup_cache_size: int = 1000


class CacheLever(SettingLever):
    """A cache of 5,000 halves the time of a function that waits, and a larger one brings no more."""

    def candidates(self, context, workload):
        sizes = (context.graph.as_written.lookup_cache_size, 5000, 50_000)
        return [Candidate(((CACHE.field, size),)) for size in sizes]

    def risks(self, context):
        return ["entries could expire unseen"] if context.graph.batch else []

    def cost_factor(self, context, operator, candidate):
        cost = context.profile[operator.id].cost
        waits = cost.cpu_seconds < cost.wall_seconds
        return 0.5 if waits and dict(candidate.fields)[CACHE.field] >= 5000 else 1


@pytest.fixture(autouse=True)
def _with_the_lever(monkeypatch):
    levers = (*table.LEVERS, CacheLever(CACHE))
    for module in USERS:
        monkeypatch.setattr(f"pyflink_panda.{module}.LEVERS", levers)
    monkeypatch.setattr("pyflink_panda.core.graph.Layout", LayoutWithACache)


def job(**fields):
    return line(source(), function("lookup", hints={"threads": 1}), sink(), **fields)


def plan_for(graph, cpu=0):
    return planned(context(graph, report("lookup", 0.02, cpu=cpu), slots=1))


def test_the_most_cautious_value_that_gains_is_picked_priced_saved_and_applied(tmp_path):
    plan = plan_for(job())
    assert plan.layout == replace(plan.as_written, lookup_cache_size=5000)
    assert plan.forecast.throughput.value == pytest.approx(2 * plan.forecast.throughput_as_written, rel=0.02)
    assert ("Cache", "5,000 (as written: 1,000)") in summary(plan)
    assert table.configuration_for(plan.layout, plan.as_written) == {CACHE.key: "5000"}

    save_plan(tmp_path / "plan.json", None, plan)
    assert json.loads((tmp_path / "plan.json").read_text())["jobs"][0]["lookup_cache_size"] == 5000
    applied = replay(tmp_path / "plan.json", job(), Options(), None)
    assert applied.layout == plan.layout
    assert applied.lines[0].endswith("lookup.cache-size 5000")


def test_a_value_stays_if_another_gains_nothing_or_the_job_sets_it():
    assert not plan_for(job(), cpu=0.02).changes
    assert not plan_for(job(settings=((CACHE.field, 10),), configured=frozenset({CACHE.key}))).changes


def test_a_risk_holds_new_and_saved_plans(tmp_path):
    assert not plan_for(job(batch=True)).changes
    save_plan(tmp_path / "plan.json", None, plan_for(job()))
    with pytest.raises(TuningError, match="not safe for this job: entries could expire unseen"):
        replay(tmp_path / "plan.json", job(batch=True), Options(), None)


def test_a_running_job_and_a_trial_expect_what_the_plan_predicted():
    plan, model = plan_for(job()), AnalyticalModel()
    predicted, names = plan.forecast.throughput.value, [("", "")] * 3
    manifest = manifest_of(None, plan.context, plan.context.profile, plan.layout, HOST.speed, names)
    assert decoded(encoded(manifest)).workload == plan.problem.workload
    assert model.predict(manifest.workload, [manifest.layout], HOST)[0].throughput == pytest.approx(predicted)

    surrogate = surrogate_after({plan.layout: predicted}, plan.problem, [1, 1], Subgraph((0, 1), 1000), model)
    assert surrogate.expected(plan.layout) == pytest.approx(predicted, rel=0.02)
    assert surrogate.expected(plan.as_written) == pytest.approx(predicted / 2, rel=0.02)
