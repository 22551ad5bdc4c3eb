"""The simulator follows Flink's mechanisms, in cases whose answers are known without it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import simpy
from workloads import NATIVE, PYTHON, WAIT, chain, layout

from jax_model.simulator.blueprint import blueprint_of
from jax_model.simulator.constants import SimulatorConstants
from jax_model.simulator.host import SimulatedHost, Work
from jax_model.simulator.job import Checkpointing, Conditions, Job
from jax_model.simulator.load import Load, Records
from jax_model.simulator.measures import latency_of, throughput_of
from jax_model.simulator.playback import play
from jax_model.weights import shipped_weights
from jax_model.workload import (
    Cost,
    Host,
    Keys,
    Kind,
    Link,
    Partitioning,
    Pool,
    Stage,
    StateUse,
    Window,
    Workers,
    Workload,
)

LARGE = Host(64, 2**40, 25)
USABLE = shipped_weights().constants["usable_cores"]
CHEAP = Cost(1e-5, 1e-5, 1e-5)


def blueprint(workload, deployed, hardware=LARGE):
    return blueprint_of(workload, deployed, hardware, shipped_weights().constants)


def throughput(*given):
    return throughput_of(blueprint(*given), SimulatorConstants())


def latency(workload, deployed, rate):
    return latency_of(blueprint(workload, deployed), SimulatorConstants(), rate)


def behind_a_key(keys, cost=CHEAP, **fields):
    keyed = Stage(Kind.PROCESS, python=True, cost=cost, keys=keys, **fields)
    return Workload((Stage(Kind.SOURCE), keyed), (Link(0, 1, Partitioning.HASH, chainable=False),))


def test_a_load_adds_up_its_rates_and_tells_when_a_record_came():
    load = Load((-10, 100), (5, 300), (7, 100))
    assert [load.arrived_by(time) for time in (0, 5, 6, 9)] == [1000, 1500, 1800, 2300]
    assert [load.time_of(records) for records in (500, 1500, 1800, 2300)] == [-5, 5, 6, 9]


def test_records_split_by_number_and_by_age():
    records = Records(100, 2.0, 4.0)
    assert records.split(25) == records.up_to(2.5) == (Records(25, 2, 2.5), Records(75, 2.5, 4))
    assert Records.joined(*records.split(25)) == records


@pytest.mark.parametrize(
    ("work", "workers", "cores", "seconds"),
    [
        (Work(1, 1, 1), "aaaa", 8, 4),  # One GIL.
        (Work(1, 1, 1), "abcd", 8, 1),
        (Work(1, 1, 1), "abcd", 2, 2),
        (Work(1, 0, 1), "aaaa", 8, 1),  # Native code.
        (Work(1, 0, 0), "aaaa", 1, 1),  # Waiting.
        (Work(1, 0, 4), "a", 2, 2),  # A library's own threads.
    ],
)
def test_work_shares_gils_and_cores(work, workers, cores, seconds):
    environment = simpy.Environment()
    host = SimulatedHost(environment, cores)
    environment.run(environment.all_of([host.run(work, worker) for worker in workers]))
    assert environment.now == pytest.approx(seconds, rel=0.01)


def test_each_round_trip_waits_for_a_gil_that_another_thread_holds():
    environment = simpy.Environment()
    host = SimulatedHost(environment, 8)
    host.run(Work(100, 100, 100), "worker")
    environment.run(host.run(Work(0.1, 0.01, 0.01, handoffs=200), "worker"))
    assert environment.now == pytest.approx(0.1 + 200 * 0.005, rel=0.05)


@pytest.mark.parametrize(
    ("cost", "workers", "cores", "expected"),
    [
        (PYTHON, Workers.LOOPBACK, 64, 100),
        (PYTHON, Workers.PER_SLOT, 64, 800),
        (PYTHON, Workers.PER_SLOT, 2, 200 * USABLE),
        (NATIVE, Workers.LOOPBACK, 64, 800),
        (WAIT, Workers.LOOPBACK, 1, 800),
    ],
)
def test_the_fullest_resource_sets_the_throughput(cost, workers, cores, expected):
    found = throughput(chain(cost), layout(8, workers=workers), replace(LARGE, cores=cores))
    assert found == pytest.approx(expected, rel=0.08)


def test_a_run_that_ends_before_the_slowest_has_a_pace_is_no_faster_than_its_thread():
    fast = Stage(Kind.MAP, python=True, cost=Cost(1e-6, 1e-6, 1e-6), output_bytes=20)
    slow = Stage(Kind.MAP, python=True, cost=Cost(0.005), output_bytes=20)
    job = Workload((Stage(Kind.SOURCE, output_bytes=20), fast, slow), (Link(0, 1), Link(1, 2)))
    assert throughput(job, layout(15, 28, bundle_size=100_000)) <= 28 / 0.005


def test_at_a_trickle_each_of_many_subtasks_still_waits_for_its_timer():
    assert latency(chain(WAIT), layout(64), rate=0.47) == pytest.approx(1, rel=0.2)


def test_a_hot_key_holds_the_other_subtasks_back():
    found = throughput(behind_a_key(Keys(1000, (0.5,)), PYTHON), layout(16))
    assert found == pytest.approx(100 / (0.5 + 0.5 / 16), rel=0.08)


def test_larger_caches_and_bundles_save_round_trips():
    workload = behind_a_key(Keys(5000, state=StateUse()))
    cached, bundled = layout(1, cache_size=10_000), layout(1, cache_size=10_000, bundle_size=20_000)
    as_written, with_a_cache, with_both = (throughput(workload, x) for x in (layout(1), cached, bundled))
    assert 1.2 * as_written < with_a_cache < with_both / 2


def test_each_host_brings_its_own_cores_and_a_wide_job_is_no_more_work_to_simulate():
    hosts = Pool(((Host(4, 2**40, 25), 8),))
    assert throughput(chain(PYTHON), layout(256), hosts) == pytest.approx(32 * 4 * 100 * USABLE, rel=0.05)
    _, wide = blueprint(chain(PYTHON), layout(256), hosts).chains
    assert [each.copies for each in wide.classes] == [1, 7, 248]


def test_large_records_fill_the_link_between_hosts():
    source = Stage(Kind.SOURCE, output_bytes=100_000, cost=Cost(1e-9), timed_within=1.1)
    workload = Workload((source, Stage(Kind.SINK)), (Link(0, 1, Partitioning.REBALANCE, chainable=False),))
    alone = throughput(workload, layout(32), Host(256, 2**40, 25))
    apart = throughput(workload, layout(32), Pool(((LARGE, 16),)))
    assert apart == pytest.approx(1.25e9 / 50_000, rel=0.1)
    assert alone > 2 * apart


@pytest.mark.parametrize("seconds", [0.2, 1.0])
def test_the_timer_closes_a_bundle_at_every_other_tick(seconds):
    found = latency(chain(CHEAP), layout(1, bundle_seconds=seconds), 100)
    assert found == pytest.approx(0.95 * 2 * seconds, abs=0.03)


def test_a_full_bundle_does_not_wait_for_the_timer():
    assert latency(chain(CHEAP), layout(1, bundle_size=100), 1000) == pytest.approx(0.1, abs=0.025)


def test_a_network_buffer_waits_for_its_timer():
    workload = Workload((Stage(Kind.SOURCE), Stage(Kind.SINK)), (Link(0, 1, chainable=False),))
    assert latency(workload, layout(1, buffer_timeout_seconds=0.3), 100) == pytest.approx(0.3, abs=0.04)
    assert latency(workload, layout(1, buffer_timeout_seconds=0), 100) < 0.02


def test_a_window_waits_for_a_watermark():
    def through(window):
        stages = Stage(Kind.SOURCE), Stage(Kind.WINDOW, window=window), Stage(Kind.SINK)
        return latency(Workload(stages, (Link(0, 1), Link(1, 2))), layout(1, 1), 1000)

    assert through(Window("tumbling", length=1)) == pytest.approx(0.2, abs=0.02)
    assert through(Window("count", counted=True, length=10)) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_no_record_is_lost_or_made_up(seed):
    rng = np.random.default_rng(seed)
    deployed = layout(1, 1, 1, bundle_seconds=rng.choice([0.05, 1]), bundle_size=int(rng.choice([70, 1000])))
    conditions = Conditions(Load((-20, 400)), seed, Checkpointing(3))
    job = Job(
        blueprint(chain(CHEAP, CHEAP * 100, CHEAP, fusable=False), deployed), SimulatorConstants(), conditions
    )
    job.run_until(7)
    instances = [instance for each in job.placed for instance in each.subtask.instances]
    written = sum(each.records.number for each in instances[-1].completions)
    under_way = 27 * 400 - job.lag - sum(job.queues.values()) - written
    assert written > 3000
    assert 0 <= under_way <= 3 * deployed.bundle_size + 4 * 2**15 / 100  # Bundles, and buffers not yet full.


def test_a_backlog_is_worked_off_at_the_spare_rate_behind_bounded_queues():
    timeline = play(blueprint(chain(CHEAP, WAIT, fusable=False), layout(1, 10)), Load((-100, 500)), 200, None)
    assert timeline.seconds[timeline.backlog < 2000].min() == pytest.approx(
        100 * 500 / (1000 - 500), rel=0.25
    )
    assert timeline.lag[0] == 50_000
    assert max(queue.max() for queue in timeline.queues.values()) < 1.5 * (2 * 10 + 8) * 2**15 / 105
    assert timeline.longest_latency_seconds > 100 > 10 * np.nanmax(timeline.latency_seconds[-20:])


def test_an_aligned_checkpoint_waits_behind_full_buffers_and_an_unaligned_one_does_not():
    job = blueprint(chain(WAIT, fusable=False), layout(1, bundle_size=100))
    aligned, unaligned = (
        play(job, Load((0, 1000)), 150, Checkpointing(20, is_unaligned)).checkpoint_seconds
        for is_unaligned in (False, True)
    )
    assert aligned == pytest.approx(10 * 2**15 / 105 / 100, rel=0.6)
    assert 0 < unaligned < aligned / 2


def test_a_seed_gives_the_same_run_again():
    job = blueprint(behind_a_key(Keys(50)), layout(3, bundle_seconds=0.1))
    first, second = (play(job, Load((0, 300)), 10, None) for _ in range(2))
    assert np.array_equal(first.latency_seconds, second.latency_seconds, equal_nan=True)
    assert 0 < first.longest_latency_seconds < math.inf


def test_a_source_reads_no_more_of_a_backlog_than_the_bundle_behind_it_takes():
    timeline = play(
        blueprint(chain(WAIT), layout(1, bundle_size=100)), Load((-100, 50)), 10, Checkpointing(2)
    )
    assert timeline.lag[1] == pytest.approx(5000 - 100, abs=5)
    assert 0 < timeline.checkpoint_seconds < 2.1


def test_a_source_that_keeps_up_has_no_lag_while_its_bundle_fills():
    assert np.median(play(blueprint(chain(CHEAP), layout(1)), Load((0, 100)), 20, None).lag) == 0


def test_an_operator_of_the_jvm_takes_no_gil():
    workload = chain(PYTHON, fusable=False)
    workload = replace(workload, stages=(Stage(Kind.SOURCE, cost=PYTHON), *workload.stages[1:]))
    assert throughput(workload, layout(1, workers=Workers.LOOPBACK)) == pytest.approx(100, rel=0.08)
