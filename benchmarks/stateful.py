"""Times jobs with keyed state on many keys, from submission to the end: as written, and tuned on 2 slots."""

import argparse
import sys
from pathlib import Path

from in_order import AS_WRITTEN, TUNED
from timed_runs import TimedRun, timed_run

JOBS = Path(__file__).with_name("stateful_jobs.py")
RECORDS = 200_000
_SETTINGS = ("slots", "state_cache_size", "bundle_size", "bundle_time_ms")


def described(run: TimedRun, records: int) -> str:
    figures = f"{run.times['running']:>5.0f} s, {records / run.times['running']:>6,.0f} records/s"
    if not run.plan:
        return figures
    settings = ", ".join(f"{name} {run.plan[name]:,}" for name in _SETTINGS if name in run.plan)
    predicted = run.plan["predicted"]["throughput"]
    return f"{figures} (predicted {predicted:,.0f}), planned in {run.times['submitting']:.0f} s; {settings}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["counter", "profiles"], nargs="+", default=["counter", "profiles"])
    parser.add_argument("--records", type=int, default=RECORDS)
    given = parser.parse_args()
    for job in given.only:
        written = timed_run(JOBS, job, given.records, *AS_WRITTEN)
        tuned = timed_run(JOBS, job, given.records, *TUNED, "--panda-slots", "2")
        print(f"{job}: {written.times['running'] / tuned.times['running']:.1f} times as fast")
        print(f"  as written {described(written, given.records)}")
        print(f"  tuned      {described(tuned, given.records)}", flush=True)
        if sorted(written.results) != sorted(tuned.results):
            sys.exit(f"{job}: the tuned job's results differ from those as written")


if __name__ == "__main__":
    main()
