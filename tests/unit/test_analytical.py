"""The analytical model's laws."""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from graphs import HOST
from workloads import NATIVE, PYTHON, WAIT, chain, latency, layout

from jax_model.analytical.barriers import barrier_seconds
from jax_model.analytical.model import AnalyticalModel
from jax_model.analytical.state import commits_at_the_end
from jax_model.key_classes import class_table, distinct_among, miss_share
from jax_model.layout_batch import layout_batch_of, stacked
from jax_model.placement import processes_of
from jax_model.prediction import Part, Resource
from jax_model.skew import busiest_share
from jax_model.workload import (
    Cost,
    Flow,
    Keys,
    Kind,
    Link,
    Pool,
    Stage,
    StateUse,
    Window,
    Workers,
    Workload,
    propagate_inflows,
)
from pyflink_panda.profile.keys import keys_from

MODEL = AnalyticalModel()
CORES = HOST.cores * MODEL.weights.constants["usable_cores"]
FETCH = Cost(2e-3, 2e-4, 2e-4)  # As a pilot times one.


def predicted(workload, deployed, host=HOST):
    return MODEL.predict(workload, [deployed], host)[0]


def keyed(keys, **fields):
    stages = (Stage(Kind.SOURCE), Stage(Kind.PROCESS, python=True, keys=keys, **fields))
    return Workload(stages, (Link(0, 1, chainable=False),))


@pytest.mark.parametrize(
    ("workload", "deployed", "throughput", "resource"),
    [
        (chain(PYTHON), layout(2, workers=Workers.LOOPBACK), 100, Resource.GIL),
        (chain(PYTHON), layout(2), 200, Resource.THREAD),
        (chain(PYTHON), layout(8), 100 * CORES, Resource.CORES),
        (chain(NATIVE), layout(8, workers=Workers.LOOPBACK), 100 * CORES, Resource.CORES),
        (chain(WAIT), layout(8), 800, Resource.THREAD),
        (chain(WAIT, WAIT), layout(1, 1), 50, Resource.THREAD),
        (chain(WAIT, WAIT, fusable=False), layout(1, 1), 100, Resource.THREAD),
        (chain(WAIT, WAIT, fusable=False, chainable=True), layout(1, 1), 50, Resource.THREAD),
        (chain(PYTHON, PYTHON, fusable=False), layout(1, 1), 50, Resource.GIL),
        (
            chain(PYTHON, PYTHON, fusable=False),
            layout(1, 1, workers=Workers.PER_OPERATOR),
            100,
            Resource.THREAD,
        ),
    ],
)
def test_the_three_resources(workload, deployed, throughput, resource):
    prediction = predicted(workload, deployed)
    assert prediction.throughput == pytest.approx(throughput, rel=0.05)
    assert prediction.bottleneck[0] is resource


def test_breaking_a_fused_chain_has_a_price():
    fused, apart = (
        predicted(chain(Cost(), Cost(), fusable=each, chainable=True), layout(1, 1)) for each in (True, False)
    )
    assert fused.throughput > 1.5 * apart.throughput


def test_a_function_that_waits_is_held_up_by_one_that_computes_under_its_gil():
    workload = chain(Cost(0.001, 0, 0), Cost(0.0005, 0.0005, 0.0005), fusable=False)
    shared, apart = (
        predicted(workload, layout(1, 1, workers=each)) for each in (Workers.PER_SLOT, Workers.PER_OPERATOR)
    )
    assert apart.throughput > 1.1 * shared.throughput


@pytest.mark.parametrize(
    ("workers", "processes"), [(Workers.LOOPBACK, 3), (Workers.PER_SLOT, 3), (Workers.PER_OPERATOR, 5)]
)
def test_processes(workers, processes):
    assert processes_of(chain(WAIT, WAIT, WAIT), layout(2, 3, 3, workers=workers)) == processes


def test_a_hot_key_bounds_what_parallelism_can_spread():
    assert busiest_share(Keys(100_000), 8) == pytest.approx(1 / 8)
    assert 0.6 < busiest_share(Keys(100_000, (0.6,)), 8) < 0.7


def test_keys_of_known_groups_load_the_subtasks_that_own_those():
    groups = np.bincount([0, 40, 50, 127], [500] * 4).astype(int).tolist()
    shares = [busiest_share(Keys(4, (0.25,) * 4, tuple(groups)), parallelism) for parallelism in (2, 3, 4, 8)]
    assert shares == pytest.approx([0.75, 0.5, 0.5, 0.25], abs=0.005)


def test_a_samples_chance_unevenness_is_not_taken_for_skew():
    counts = np.random.default_rng(0).multinomial(2000, [1 / 128] * 128)
    assert counts.reshape(16, 8).sum(axis=1).max() / 2000 > 1.12 / 16
    assert busiest_share(Keys(100_000, (), tuple(counts.tolist())), 16) < 1.06 / 16


def slowed_by(miss, subtasks):
    plain, missing = (predicted(keyed(Keys(4000), miss=each), layout(subtasks)) for each in (Cost(), miss))
    return plain.throughput / missing.throughput


def test_state_is_fetched_only_while_a_subtasks_keys_overflow_its_cache():
    assert slowed_by(FETCH, 1) > slowed_by(FETCH, 2) > 1.1
    assert slowed_by(FETCH, 4) == 1


def test_a_pandas_aggregate_makes_no_round_trips_for_its_keys():
    few, many, by_row = (
        predicted(keyed(Keys(count), miss=FETCH, batched=batched), layout(1)).throughput
        for count, batched in ((4, True), (40_000, True), (40_000, False))
    )
    assert few == pytest.approx(many)
    assert many > 10 * by_row


def test_a_pandas_aggregate_writes_no_windows_back_at_a_bundles_end():
    window = Window("tumbling", length=1)
    by_row, at_once = (
        commits_at_the_end(
            layout_batch_of(keyed(Keys(900), window=window, batched=batched), [layout(1)], HOST),
            np.full((1, 2), 500.0),
        )[0, 1]
        for batched in (False, True)
    )
    assert (by_row, at_once) == (500, 0)


def test_a_fetch_does_not_cost_what_the_pilots_cold_jvm_made_it_wait():
    assert slowed_by(replace(FETCH, wall_seconds=10 * FETCH.wall_seconds), 1) == slowed_by(FETCH, 1)


@pytest.mark.parametrize("embedded", [False, True])
def test_rocksdb_adds_to_each_access_and_counts_most_where_there_is_no_round_trip(embedded):
    heap, rocksdb = (
        predicted(
            keyed(Keys(50_000, state=use), cost=Cost(30e-6, 30e-6, 30e-6), embedded=embedded), layout(1)
        )
        for use in (StateUse(), StateUse(is_off_heap=True))
    )
    least, most = (1.05, 1.2) if embedded else (1.001, 1.02)
    assert least < rocksdb.loads[1, Resource.THREAD] / heap.loads[1, Resource.THREAD] < most


def test_subtasks_wait_for_cores_that_are_nearly_full_and_not_for_idle_ones():
    half_waiting = chain(Cost(0.01, 0.005, 0.005))
    crowded, roomy = (predicted(half_waiting, layout(3), replace(HOST, cores=x)) for x in (2, 64))
    assert crowded.bottleneck[0] is Resource.THREAD
    assert 0.9 < crowded.throughput / roomy.throughput < 0.98
    assert roomy.throughput == pytest.approx(300, rel=0.03)


def test_more_subtasks_write_state_back_no_sooner_once_the_cores_are_taken():
    def seconds(subtasks, cores):
        deployed = layout(subtasks, bundle_seconds=0.1, cache_size=50_000)
        return latency(MODEL, keyed(Keys(5000)), deployed, replace(HOST, cores=cores), 2000).value

    assert seconds(8, cores=2) > 0.8 * seconds(2, cores=2)
    assert seconds(8, cores=16) < 0.7 * seconds(8, cores=2)


def test_a_large_state_costs_its_decoding():
    assert slowed_by(FETCH + PYTHON, 1) > 4 * slowed_by(FETCH, 1)


@pytest.mark.parametrize("exponent", [0, 0.7, 1.2])
def test_a_sample_tells_the_keys_of_a_bundle_and_the_misses_of_a_cache(exponent):
    """Against a simulated stream of 5,000 keys, and a simulated cache of 1,000."""
    weights = np.arange(1.0, 5001) ** -exponent
    stream = np.random.default_rng(0).choice(5000, 40_000, p=weights / weights.sum()).tolist()
    keys = keys_from(tuple(count for _, count in Counter(stream[:2000]).most_common()))
    cached = functools.lru_cache(1000)(str)
    list(map(cached, stream))
    assert miss_share(keys, 1000) == pytest.approx(cached.cache_info().misses / len(stream), abs=0.1)
    assert distinct_among(class_table(keys), np.array(1000)) == pytest.approx(
        len(set(stream[-1000:])), rel=0.1
    )


def test_keys_that_come_in_pairs_keep_their_share():
    assert keys_from((1000, *[2] * 300)).classes == ((300, 2 / 1600), (1, 1000 / 1600))


def test_buffers_with_no_timeout_wait_until_they_are_full():
    never, at_once = (
        latency(MODEL, chain(WAIT), layout(2, buffer_timeout_seconds=s), HOST, 10) for s in (-1, 0)
    )
    assert never.value > 30 > 3 > at_once.value


def test_bundles_set_the_latency():
    slow, quick = (
        latency(MODEL, chain(WAIT), layout(1, bundle_seconds=s), HOST, 10).value for s in (1, 0.02)
    )
    assert 3 > slow > 1.5 > 0.2 > quick


def test_bundles_that_are_too_short_back_a_busy_job_up():
    workload = chain(*[Cost(0.001, 0.001, 0.001)] * 4, fusable=False)

    def seconds(bundle_seconds, load):
        deployed = layout(8, 8, 8, 8, bundle_seconds=bundle_seconds, buffer_timeout_seconds=0.005)
        return latency(MODEL, workload, deployed, HOST, load * predicted(workload, deployed).throughput).value

    assert seconds(0.002, 0.8) > seconds(0.03, 0.8)
    assert seconds(0.002, 0.02) < seconds(0.03, 0.02)


@pytest.mark.parametrize(("relational", "hastened"), [(True, 10), (False, 1)])
def test_event_time_that_outruns_the_clock_hastens_only_sqls_watermarks(relational, hastened):
    window = Stage(Kind.WINDOW, keys=Keys(9), window=Window("tumbling", length=1), relational=relational)
    model = AnalyticalModel(
        replace(MODEL.weights, constants={**MODEL.weights.constants, "watermark_wait": 0})
    )
    live, replayed = (
        model.waits(
            Workload((Stage(Kind.SOURCE), window), (Link(0, 1, chainable=False),), each),
            [layout(1)],
            HOST,
            1000,
        ).spent[0, 1, Part.STEP]
        for each in (0, 0.01)
    )
    assert 0.05 < live < 0.25  # Flink emits one every 0.2 s.
    assert live / replayed == pytest.approx(hastened)


def test_latency_is_that_of_the_slowest_path():
    long = chain(WAIT, WAIT, fusable=False)
    forked = Workload((*long.stages, long.stages[1]), (*long.links, Link(0, 3, chainable=False)))
    apart = {"workers": Workers.PER_OPERATOR}
    assert latency(MODEL, forked, layout(1, 1, 1, **apart), HOST, 10).value == pytest.approx(
        latency(MODEL, long, layout(1, 1, **apart), HOST, 10).value, rel=0.01
    )


def test_a_job_is_answered_alike_beside_longer_ones():
    batches = [layout_batch_of(chain(*[PYTHON] * n), [layout(*[2] * n)], HOST) for n in (1, 4)]
    assert (
        MODEL.predictions_for(stacked(batches))[0].throughput
        == MODEL.predictions_for(batches[0])[0].throughput
    )
    assert MODEL.latencies_for(stacked(batches), [50, 5])[0] == MODEL.latencies_for(batches[0], [50])[0]


def test_each_layout_gets_the_cores_behind_its_slots():
    pool = Pool(((replace(HOST, cores=1), 4),) * 2)
    narrow, wide = MODEL.predict(chain(PYTHON), [layout(4), layout(8)], pool)
    assert wide.throughput == pytest.approx(2 * narrow.throughput, rel=0.02)


def test_inflows_add_up_over_every_path_in_whatever_order_the_edges_come():
    flows = [Flow(3, 4, 0.5), Flow(2, 3, 2), Flow(0, 2, 0.5), Flow(1, 3, 1), Flow(0, 3, 1)]
    assert propagate_inflows([0.75, 0.25, 0, 0, 0], flows) == [0.75, 0.25, 0.375, 1.75, 0.875]


def test_a_source_alone_is_a_job():
    assert predicted(chain(), layout()).throughput > 100_000


def in_threads(*parallelism, threads, **fields):
    return layout(*parallelism, **fields).with_threads(threads)


@pytest.mark.parametrize(
    ("cost", "threads", "throughput", "resource"),
    [
        (WAIT, 4, 400, Resource.THREAD),
        (PYTHON, 4, 100, Resource.GIL),
        (NATIVE, 16, 100 * CORES, Resource.CORES),
    ],
)
def test_threads_divide_only_the_time_without_the_gil(cost, threads, throughput, resource):
    prediction = predicted(chain(cost), in_threads(1, threads={1: threads}))
    assert prediction.throughput == pytest.approx(throughput, rel=0.1)
    assert prediction.bottleneck[0] is resource


@pytest.mark.parametrize(
    ("neighbour", "threads"), [(WAIT * 0.25, {1: 4}), (WAIT, {1: 4, 2: 4})], ids=["the worker", "threads"]
)
def test_threads_overlap_with_a_fused_neighbour_and_not_with_one_that_is_only_chained(neighbour, threads):
    fused, chained = (
        predicted(chain(WAIT, neighbour, fusable=each, chainable=True), in_threads(1, 1, threads=threads))
        for each in (True, False)
    )
    assert chained.throughput == pytest.approx(200, rel=0.1)
    assert 1.3 * chained.throughput < fused.throughput <= 400


def test_a_bundle_keeps_no_more_threads_busy_than_it_has_records():
    small, large = (
        predicted(chain(WAIT * 50), in_threads(1, threads={1: 64}, bundle_size=size, bundle_seconds=10))
        for size in (4, 1000)
    )
    assert small.throughput == pytest.approx(4 / 0.5, rel=0.1)
    assert large.throughput == pytest.approx(64 / 0.5, rel=0.1)


def test_a_fan_out_pays_for_the_bundles_that_its_blocks_end():
    layouts = (layout(2, fanned_out=each, bundle_seconds=0.2) for each in ((), (1,)))
    wide, fanned = (predicted(chain(PYTHON * 0.1), each) for each in layouts)
    assert fanned.parts[1, Part.ENTRY, Resource.CORES] > 2 * wide.parts[1, Part.ENTRY, Resource.CORES]
    assert 0.8 * wide.throughput < fanned.throughput < wide.throughput


def test_a_block_ends_a_bundle_long_before_the_timer_would():
    wide, fanned = (
        latency(MODEL, chain(PYTHON * 0.1), layout(2, fanned_out=each), HOST, 500).value
        for each in ((), (1,))
    )
    assert 0.05 < fanned < layout(2).bundle_seconds
    assert wide > 2


def test_a_barrier_waits_behind_a_few_blocks_and_not_behind_full_buffers():
    workload = chain(WAIT)
    wide, fanned = (
        barrier_seconds(workload, each, predicted(workload, each), is_local=True)
        for each in (layout(4), layout(4, fanned_out=(1,)))
    )
    assert fanned == pytest.approx(layout(4).bundle_seconds)
    assert wide > 10
