"""Finds the calls by which a function takes its whole process to be its own."""

import re
from collections.abc import Iterator, Sequence

from pyflink_panda.analysis.code.calls import Call
from pyflink_panda.analysis.code.libraries import unknown_among
from pyflink_panda.analysis.code.reach import Reach
from pyflink_panda.analysis.effects.access import Accesses, prints
from pyflink_panda.analysis.effects.ambient import changes_in
from pyflink_panda.analysis.effects.targets import Targets
from pyflink_panda.core.traits import HazardKind, ThreadHazard

# If two threads overlap in these, one undoes the other's change, or restores the wrong value for good.
_IN_ANY_METHOD = (
    r"signal\.(alarm|setitimer|signal)|os\.(f?chdir|dup2|fork\w*)|contextlib\.(chdir|redirect_std\w+)"
    r"|unittest\.mock\.patch.*|(matplotlib\.pyplot|pylab)\.\w+"
)
_FOR_A_RECORD = (
    r"warnings\.catch_warnings|locale\.setlocale|os\.(umask|putenv|unsetenv)|time\.tzset|fileinput\.input"
    r"|socket\.setdefaulttimeout|(pandas|numpy|matplotlib)[\w.]*\.(option_context|printoptions|rc_context)"
    r"|(random|numpy\.random[\w.]*)\.seed|torch[\w.]*\.manual_seed|tracemalloc\.\w+"
)
_STARTS_WORKERS = (
    r"concurrent\.futures[\w.]*\.\w+PoolExecutor|threading\.(Thread|Timer)|_?thread\.start_new_thread"
    r"|multiprocessing[\w.]*\.(\w*Pool|Process|get_context)|joblib[\w.]*\.Parallel"
)
_PRINTS_IN_TURN = r"builtins\.print|pprint\.pp\w*|sys\.stdout\.(write|flush)|json\.dump"


def process_hazards(
    running: Reach, accesses: Accesses, record_calls: Sequence[Call], lifecycle_calls: Sequence[Call]
) -> Iterator[ThreadHazard]:
    """Yields a hazard for each such call. `running` is what the function can reach for a record."""
    for call in (*record_calls, *lifecycle_calls):
        if re.fullmatch(_IN_ANY_METHOD, call.path):
            yield _of_the_whole_process(call)
        elif re.fullmatch(_STARTS_WORKERS, call.path):
            yield ThreadHazard(HazardKind.UNPROVEN, f"each copy would start its own {call.name}")
    unknown = unknown_among(running.libraries)
    for call in record_calls:
        if re.fullmatch(_FOR_A_RECORD, call.path):
            yield _of_the_whole_process(call)
        elif prints(call) and not re.fullmatch(_PRINTS_IN_TURN, call.path):
            yield ThreadHazard(HazardKind.RACE, f"what its {call.name} prints would come out of order")
        elif call.package in unknown and not call.name[:1].isupper():  # A class makes a new object.
            yield ThreadHazard(HazardKind.UNPROVEN, f"{call.path} is not known to be thread-safe")
    for setting in (change.setting for change in changes_in(running, accesses.flow)):
        if not (setting.of_one_thread or setting.subject == "logging"):
            reason = f"it changes the settings of {setting.subject} for its whole process"
            yield ThreadHazard(HazardKind.UNPROVEN, reason)
    if Targets(accesses, record_calls).writes_a_fixed_path:
        yield ThreadHazard(HazardKind.UNPROVEN, "its copies would write to one fixed path")


def _of_the_whole_process(call: Call) -> ThreadHazard:
    return ThreadHazard(HazardKind.WHOLE_PROCESS, f"{call.path} acts on its whole process")
