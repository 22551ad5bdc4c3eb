"""The table of all levers. Each is offered the problem as the ones before it have left it."""

from collections.abc import Mapping

from jax_model.workload import Layout, Workload
from pyflink_panda.core.context import PlanningContext
from pyflink_panda.core.graph import LayoutFields
from pyflink_panda.levers.bundle_size import BATCH_SIZE, BUNDLE_SIZE, BundleSizeLever
from pyflink_panda.levers.capacity import CapacityLever
from pyflink_panda.levers.fan_out import FanOutLever
from pyflink_panda.levers.flush_intervals import BUFFER_TIMEOUT, BUNDLE_TIME, FlushIntervalsLever
from pyflink_panda.levers.lever import Lever
from pyflink_panda.levers.new_chains import NewChainsLever
from pyflink_panda.levers.parallelism import ParallelismLever
from pyflink_panda.levers.setting import SettingLever
from pyflink_panda.levers.slot_sharing import SlotSharingLever
from pyflink_panda.levers.state_caches import (
    MAP_READ_CACHE,
    MAP_WRITE_CACHE,
    STATE_CACHE,
    MapCachesLever,
    StateCacheLever,
)
from pyflink_panda.levers.threads import ThreadsLever
from pyflink_panda.levers.workers import WorkersLever

LEVERS: tuple[Lever, ...] = (
    ParallelismLever(),
    FanOutLever(),
    ThreadsLever(),
    CapacityLever(),
    NewChainsLever(),
    SlotSharingLever(),
    WorkersLever(),
    StateCacheLever(STATE_CACHE),
    MapCachesLever(MAP_READ_CACHE, MAP_WRITE_CACHE),
    BundleSizeLever(BUNDLE_SIZE, BATCH_SIZE),
    FlushIntervalsLever(BUNDLE_TIME, BUFFER_TIMEOUT),
)
SETTINGS = tuple(each for lever in LEVERS if isinstance(lever, SettingLever) for each in lever.settings)


def with_cost_factors(workload: Workload, context: PlanningContext) -> Workload:
    """The workload, with what each candidate of each setting would do to its costs."""
    for lever in LEVERS:
        if isinstance(lever, SettingLever):
            workload = lever.priced(workload, context)
    return workload


def configuration_for(layout: Layout, as_written: Layout | None = None) -> dict[str, str]:
    """The entries of Flink's configuration that give a job this layout, less those that it has as written."""
    return {key: value for lever in LEVERS for key, value in lever.configuration(layout, as_written).items()}


def settings_from(amounts: Mapping[str, int]) -> LayoutFields:
    """The layout's values for the numbers that a job has configured, by Flink's key."""
    return tuple((each.field, each.value_of(amounts[each.key])) for each in SETTINGS if each.key in amounts)
