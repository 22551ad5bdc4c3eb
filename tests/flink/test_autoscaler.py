"""A saved plan under the overrides with which Flink's autoscaler redeploys its job."""

import pytest
from harness import environment, numbers, saved_job, vertices_of, wait_until, write, written

from pyflink_panda import auto_parallelism, hint

pytestmark = pytest.mark.usefixtures("quick_solver")
OVERRIDES = "pipeline.jobvertex-parallelism-overrides"
RECORDS = 300


class Numbering:
    def __init__(self):
        self.seen = 0

    def __call__(self, number):
        self.seen += 1
        return number, self.seen


def score(pair):
    return pair


def look_up(pair):
    return pair


def job(folder, overrides=None):
    """`Numbering` has state, `score` is fanned out in order, and `look_up` may have three copies."""
    text = ",".join(f"{vertex}:{parallelism}" for vertex, parallelism in (overrides or {}).items())
    env = environment({OVERRIDES: text} if text else {})
    numbered = numbers(env, RECORDS).map(Numbering())
    scored = hint(numbered.map(score), wait="5ms", threads=1)
    write(scored, folder / "ordered")
    looked_up = hint(
        scored.rebalance().map(look_up).name("look_up"), wait="5ms", threads=1, max_parallelism=3
    )
    hint(write(looked_up.rebalance(), folder / "any"), unordered=True)
    return env


@pytest.fixture
def plan(tmp_path):
    with (
        pytest.raises(SystemExit),
        auto_parallelism(slots=2, rate=10_000, save=tmp_path / "plan.json", dry_run=True),
    ):
        job(tmp_path / "never").execute()
    return tmp_path / "plan.json"


def deployed(folder, plan, overrides=None):
    """The vertices' names and parallelisms by their ids, once the job has given the results as written."""
    with auto_parallelism(apply=plan):
        client = job(folder, overrides).execute_async()._j_job_client
    vertices = wait_until(lambda: vertices_of(client))
    found = {x.getJobVertexId().toHexString(): (x.getName(), x.getParallelism()) for x in vertices}
    client.getJobExecutionResult().get()
    expected = [repr((number, number + 1)) for number in range(RECORDS)]
    assert written(folder / "ordered") == expected
    assert sorted(written(folder / "any")) == sorted(expected)
    return found


def id_of(vertices, name):
    (found,) = (vertex for vertex, (names, _) in vertices.items() if name in names)
    return found


def test_overrides_are_honoured_within_the_limits_and_the_plan_names_the_vertices_to_exclude(
    tmp_path, plan, capsys
):
    planned = deployed(tmp_path / "planned", plan)
    source, scoring, looking_up = (id_of(planned, name) for name in ("Source", "feeder", "look_up"))
    assert (planned[scoring][1], planned[looking_up][1]) == (2, 2)
    assert set(planned) - set(saved_job(plan)["held_vertices"]) == {scoring}

    wider = deployed(tmp_path / "wider", plan, dict.fromkeys(planned, 4))
    expected = dict.fromkeys(planned, 1) | {scoring: 4, looking_up: 3}
    assert {vertex: parallelism for vertex, (_, parallelism) in wider.items()} == expected
    assert wider[source][1] == 1
    said = capsys.readouterr().err
    assert "by an override, score 2 -> 4" in said
    assert "look_up runs at 3, not at the override's 4" in said

    narrow = deployed(tmp_path / "narrow", plan, dict.fromkeys(planned, 1))
    assert sorted(parallelism for _, parallelism in narrow.values()) == [1] * (len(planned) - 1) + [2]
    again = deployed(tmp_path / "again", plan, dict.fromkeys(narrow, 1) | {id_of(narrow, "look_up"): 3})
    assert again[id_of(again, "look_up")][1] == 3


def test_an_override_that_is_no_parallelism_is_refused(tmp_path, plan):
    with pytest.raises(RuntimeError, match="the parallelism 'many'"), auto_parallelism(apply=plan):
        job(tmp_path, {"a" * 32: "many"}).execute()


def test_a_plan_whose_held_vertices_are_not_in_the_job_gets_a_warning(tmp_path, plan, capsys):
    for vertex, is_warned in ((saved_job(plan)["held_vertices"][0], False), ("a" * 32, True)):
        plan.write_text(plan.read_text().replace(saved_job(plan)["held_vertices"][0], vertex))
        with pytest.raises(SystemExit), auto_parallelism(apply=plan, dry_run=True):
            job(tmp_path).execute()
        assert ("lacks some of the plan's held_vertices" in capsys.readouterr().err) is is_warned
