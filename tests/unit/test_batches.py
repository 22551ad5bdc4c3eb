"""The pilot's test of a pandas UDF in other batches, and the limits that keep such a UDF's batches."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from graphs import HOST, context, discard, function, line, report, source
from row_cases import SAFE, UNSAFE
from test_guard import free

from pyflink_panda.core.graph import Checkpoints, Udfs
from pyflink_panda.core.traits import Batching, Traits
from pyflink_panda.guard.batches import batch_dependents
from pyflink_panda.levers.bundle_size import BUNDLE_SIZE, BundleSizeLever
from pyflink_panda.levers.flush_intervals import BUFFER_TIMEOUT, BUNDLE_TIME, FlushIntervalsLever
from pyflink_panda.solve.problem_building import build_problem
from pyflink_panda.worker.batches import BatchSample

NUMBERS, TEXTS = pd.Series([3, 1, 4, 1, 5, 9]), pd.Series(["1", "2", "3", "4", "5", "6"])
NEED_OPEN = ("model from open", "onnx session", "network")


def passes(udf, *arguments, is_live=False):
    return BatchSample(arguments or (NUMBERS, TEXTS)).is_row_by_row(udf, is_live)


@pytest.mark.parametrize("name", [name for name in SAFE if name not in NEED_OPEN])
def test_element_wise_code_passes(name):
    assert passes(SAFE[name])


@pytest.mark.parametrize("name", ["int_text", "to_num", "shift", "size", "first row", "dtype"])
def test_other_batches_show_what_the_sample_does_not(name):
    assert not passes(UNSAFE[name])


def test_integers_that_came_as_floats_are_tried_as_integers():
    assert not passes(lambda n: n.astype(str), pd.Series([1, np.nan, 3]))
    assert passes(lambda n: n.astype(str), pd.Series([1.5, np.nan, 3]))


def test_one_row_is_enough_to_try_a_null():
    assert not passes(lambda n: n.astype(str), pd.Series([1]))


def test_a_null_costs_a_large_integer_its_last_digits():
    assert not passes(lambda n: n + 2, pd.Series([2**60 + 1, 2**60 + 3]))


def test_each_column_of_a_frame_gets_a_null():
    frame = pd.DataFrame({"t": TEXTS, "n": NUMBERS, "flag": NUMBERS > 2})
    assert not passes(lambda rows: rows.assign(t=rows.n.astype(str)), frame)
    assert passes(lambda rows: rows.assign(n=rows.n * 2), frame)


def test_code_that_suits_a_column_may_not_suit_a_frame():
    def spread(rows):
        return rows.apply(lambda each: each - each.min())

    assert not BatchSample([pd.DataFrame({"x": [0.5]})]).suits_the_code([spread])


def test_an_error_on_an_invented_null_proves_nothing():
    assert passes(lambda n: n.astype(int), NUMBERS)


def test_an_effect_on_an_invented_null_is_stopped_and_does_not_stop_the_function(tmp_path):
    """The guard cannot be taken off a process again, so it gets one of its own."""
    code = f"""
import pandas
from pyflink_panda.worker import effects
from pyflink_panda.worker.batches import BatchSample

def rejects(n):
    if n.hasnans:
        print("tried")
        open({str(tmp_path / "rejected")!r}, "w")
    return n

effects.install()
stops = []
with effects.guarded(stops.append):
    passed = BatchSample([pandas.Series([1, 2])]).is_row_by_row(rejects, False)
print(passed, stops, flush=True)
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90)
    assert ran.stdout.split() == ["tried", "True", "[]"], ran.stderr
    assert not list(tmp_path.iterdir())


def test_a_live_udf_gets_only_real_rows():
    seen = []
    assert passes(lambda n: seen.extend(n) or n, NUMBERS, is_live=True)
    assert set(seen) == set(NUMBERS)


def test_results_that_differ_anyway_pass():
    assert passes(lambda n: n + np.random.default_rng().random(len(n)), NUMBERS)


def job(is_vouched, **options):
    udf = function(
        "udf",
        traits=Traits(batching=Batching(looks_across_rows=True)),
        udfs=Udfs(batched=True),
        hints={"stateless": is_vouched},
    )
    return context(line(source(), function("before"), udf, function("after"), discard()), **options)


def test_what_feeds_such_a_udf_stays_in_any_order():
    assert free(job(False, order="any")) == {"after"}
    assert free(job(True, order="any")) == {"before", "udf", "after"}


@pytest.mark.parametrize("is_vouched", [False, True])
def test_its_bundles_stay_as_written(is_vouched):
    known = job(is_vouched, latency=0.1)
    sizes, intervals = BundleSizeLever(BUNDLE_SIZE), FlushIntervalsLever(BUNDLE_TIME, BUFFER_TIMEOUT)
    written = known.graph.as_written
    assert bool(batch_dependents(known)) is not is_vouched
    assert bool(build_problem(known, [], HOST).settings) is is_vouched
    for lever, saved in (
        (sizes, replace(written, bundle_size=10)),
        (intervals, replace(written, bundle_seconds=0.01)),
    ):
        assert bool(list(lever.objections(known, [], saved))) is not is_vouched
        assert not list(lever.objections(known, [], written))


@pytest.mark.parametrize("is_vouched", [False, True])
def test_its_bundles_are_not_made_smaller_for_a_checkpoint(is_vouched):
    graph = replace(job(is_vouched).graph, checkpoints=Checkpoints(10, 600))
    known = context(graph, report("udf", 0.1, cpu=1e-5))
    assert build_problem(known, [], HOST).start.bundle_size == (50 if is_vouched else 1000)
