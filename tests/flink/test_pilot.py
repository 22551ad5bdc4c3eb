"""Most share one pilot, of a job with a branch for each thing to be seen."""

import gc
import importlib
import socket
from types import SimpleNamespace

import pytest
import user_code
from harness import environment, numbers, write
from pyflink.common import Types
from stages import findings_for, measure

from pyflink_panda import hint
from pyflink_panda.core.options import Options
from pyflink_panda.core.profile import Basis
from pyflink_panda.flink.capture.job import capture

EFFECTS = ["write_a_file", "start_a_process", "open_a_database", "write_in_a_thread", "swallow_the_stop"]


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    folder, allowed = tmp_path_factory.mktemp("effects"), tmp_path_factory.mktemp("allowed") / "file"
    env = environment()
    stream = numbers(env, 600)
    stream.map(user_code.wait).print()
    stream.map(user_code.fail).print()
    write(stream.filter(lambda n: n % 4 == 0).name("quarter"), folder / "sink")
    stream.key_by(lambda n: min(n % 10, 3)).process(user_code.Trail()).print()
    stream.map(user_code.Number()).print()
    stream.filter(lambda n: n < 20).filter(lambda _: len(gc.get_objects()) < 30_000).name("tidy").print()
    for name in ("one", "another"):
        stream.rebalance().map(user_code.be_alone).name(name).print()
    stream.map(lambda n: n / 3, Types.FLOAT()).name("lossy").map(abs).print()
    stream.map(lambda n: (each for each in [n])).name("generator").map(list).print()
    paths = stream.map(lambda _, path=str(folder / "leak"): path)
    stream.map(user_code.OpensAFile(folder / "shared"))
    for effect in EFFECTS:
        paths.map(getattr(user_code, effect)).map(repr).name(f"after {effect}").print()
    stream.map(hint(lambda _, path=str(allowed): user_code.write_a_file(path), pilot="live")).name(
        "live"
    ).print()
    modules = tmp_path_factory.mktemp("modules")
    (modules / "noisy.py").write_text("open(__file__ + '.log', 'a').write('x')\ndef quiet(n): return n")
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(modules)
        stream.map(importlib.import_module("noisy").quiet).print()
        port = server.getsockname()[1]
        stream.map(lambda _: port).map(user_code.connect).print()
        yield SimpleNamespace(
            of=profiles_of(env), modules=modules, folder=folder, allowed=allowed, server=server
        )


def profiles_of(env):
    captured = capture(env, {})
    profile, _ = measure(captured, Options())
    return {operator.name: profile[operator.id] for operator in captured.graph.operators}


@pytest.mark.long
def test_the_three_times_tell_waiting_from_python_from_native_work(env):
    """In one chain: the start of other chains would take the GIL, and be charged to these functions."""
    numbers(env, 600).map(user_code.wait).map(user_code.compute).map(user_code.compute_in_numpy).print()
    of = profiles_of(env)
    waiting, python, native = (of[name].cost for name in ("wait", "compute", "compute_in_numpy"))
    assert waiting.wall_seconds >= 0.003 > 5 * waiting.cpu_seconds
    assert waiting.gil_seconds < waiting.wall_seconds / 4
    assert python.cpu_seconds >= 0.002
    assert python.gil_seconds > python.cpu_seconds * 0.7
    assert native.cpu_seconds > native.wall_seconds / 2
    assert native.gil_seconds < native.cpu_seconds / 2


def test_a_function_is_checked_for_state_even_if_that_outlasts_the_pilots_job(env):
    numbers(env, 10).map(user_code.SlowToCheck()).print()
    found = profiles_of(env)["SlowToCheck"]
    assert found.basis is Basis.MEASURED
    assert "self.tally" in found.state


@pytest.mark.usefixtures("usual_pilot_budget")
def test_each_of_many_slow_functions_is_measured_within_its_share_of_the_budget(env):
    """A share is 0.25 s, or five calls. The first call, the longest and the last come on top.

    A slower machine makes fewer calls, never more. With a whole second each, a function would make 22.
    """
    stream = numbers(env, 100)
    for _ in range(24):
        stream.map(user_code.wait_long)
    reports = findings_for(capture(env, {}), Options()).reports.values()
    assert [(report.finished, report.stopped) for report in reports] == [(True, None)] * 24
    assert {report.records for report in reports} <= set(range(2, 9))


def test_functions_of_different_chains_take_turns(pilot):
    assert [pilot.of[name].basis for name in ("one", "another")] == [Basis.MEASURED] * 2


def test_a_garbage_collection_in_a_timed_call_has_few_objects_to_walk(pilot):
    """Those that PyFlink loads took 70 ms, which made a keyed function with 78 calls ten times as dear."""
    assert (pilot.of["tidy"].records, pilot.of["tidy"].selectivity) == (20, {"": 1.0})


def test_selectivity_and_keys(pilot):
    assert pilot.of["quarter"].selectivity == {"": 0.25}
    assert pilot.of["Trail"].keys.top_shares == (0.7, 0.1, 0.1, 0.1)


def test_key_groups_state_misses_and_coding_are_measured(pilot):
    trail = pilot.of["Trail"]
    assert sorted(filter(None, trail.keys.group_counts)) == [60, 60, 60, 420]
    assert (trail.keys.state.fetches_on_a_miss, trail.keys.state.fetches) == (1, 0)
    assert pilot.of["wait"].overheads.miss.wall_seconds == 0
    assert trail.overheads.coding_seconds > 0


def test_state_and_records_that_cannot_be_pickled_are_seen(pilot):
    assert (pilot.of["Number"].state, pilot.of["Trail"].state) == (("self.count",), ())
    assert (pilot.of["generator"].encodes, pilot.of["lossy"].encodes) == (False, True)


def test_no_effect_gets_out_and_no_sink_runs(pilot):
    assert list(pilot.folder.iterdir()) == []
    pilot.server.setblocking(False)
    with pytest.raises(BlockingIOError):
        pilot.server.accept()


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_function_that_would_act_is_stopped_with_what_follows_it(pilot, effect):
    assert pilot.of[effect].unmeasured_because.startswith("it was about to")
    assert (
        pilot.of[f"after {effect}"].unmeasured_because == f"it comes after {effect}, which the pilot stopped"
    )


def test_an_import_that_acts_is_stopped_too(pilot):
    assert (pilot.of["quiet"].acts_on_import, pilot.of["write_a_file"].acts_on_import) == (True, False)
    assert (pilot.modules / "noisy.py.log").read_text() == "x"


def test_a_file_that_open_opens_is_state_and_only_a_guarded_run_proves_harmless(pilot):
    assert (pilot.of["OpensAFile"].state, pilot.of["write_a_file"].state) == (("a file that it opens",), ())
    assert [pilot.of[name].harmless for name in ("wait", "live", "write_a_file")] == [True, False, False]


def test_a_connection_is_named_as_one(pilot):
    assert pilot.of["connect"].unmeasured_because == "it was about to open a connection"


def test_live_lets_a_function_act(pilot):
    assert pilot.of["live"].basis is Basis.MEASURED
    assert pilot.allowed.exists()


def test_an_error_is_reported_without_its_message(pilot):
    assert (pilot.of["fail"].crashed, pilot.of["fail"].unmeasured_because) == (True, "it raised KeyError")
