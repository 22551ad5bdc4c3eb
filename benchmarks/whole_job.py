"""Sets predictions beside measurements for jobs that are more than plain Python, run with only the flag."""

import argparse
import os
import statistics
from pathlib import Path

from in_order import AS_WRITTEN, TUNED, started_service
from sql_only_jobs import RECORDS_FOR_A_LINE
from timed_runs import TimedRun, timed_run

PYTHON_JOBS, SQL_JOBS = (Path(__file__).with_name(f"{name}_jobs.py") for name in ("whole_job", "sql_only"))
PREDICTED = {"onnxruntime": 15_000, "xgboost": 15_000, "lightgbm": 40_000, "async": 12_000}
CHEAP = {"light": 550_000, "keyed": 350_000}
UNIFORM = ("1", "2", "4")
# Millions of orders, on the heap and on RocksDB.
SQL = {
    "format": (4, 4),
    "aggregate": (4, 1.2),
    "deduplication": (5, 2.5),
    "top-n": (5, 1.5),
    "join": (3, 1.2),
    "window": (5, 5),
}


def q_error(run: TimedRun, records_for_a_line: int = 1) -> float:
    ratio = run.plan["predicted"]["throughput"] / (run.throughput * records_for_a_line)
    return max(ratio, 1 / ratio)


def described(run: TimedRun, records_for_a_line: int = 1) -> str:
    predicted, measured = run.plan["predicted"], run.throughput * records_for_a_line
    least, most = predicted["throughput_interval"] or (0, 0)
    return (
        f"predicted {predicted['throughput']:>9,.0f}, measured {measured:>9,.0f}, "
        f"q-error {q_error(run, records_for_a_line):.2f}, in its interval: {least <= measured <= most}, "
        f"slots {run.plan['slots']}, guessed {predicted['guessed']}, "
        f"submitted in {run.times['submitting']:.0f} s"
    )


def predicted_jobs() -> None:
    service = ("--port", str(started_service()))
    for job, records in PREDICTED.items():
        print(f"{job:<14}{described(timed_run(PYTHON_JOBS, job, records, *service, *TUNED))}", flush=True)


def sql_jobs() -> None:
    """Each plan is also set beside the `UNIFORM` parallelisms."""
    errors = []
    for job, sizes in SQL.items():
        for backend, millions in zip(("hashmap", "rocksdb"), sizes, strict=True):
            given = (SQL_JOBS, job, int(millions * 1e6), "--backend", backend)
            tuned = timed_run(*given, *TUNED)
            uniform = [timed_run(*given, "--parallelism", each, *AS_WRITTEN) for each in UNIFORM]
            errors.append(q_error(tuned, RECORDS_FOR_A_LINE))
            print(
                f"{job:<14}{backend:<8}{described(tuned, RECORDS_FOR_A_LINE)} "
                f"(as written {uniform[0].times['submitting']:.0f} s); against {', '.join(UNIFORM)}: "
                + ", ".join(f"{tuned.throughput / each.throughput:.2f}" for each in uniform),
                flush=True,
            )
    print(f"SQL: median q-error {statistics.median(errors):.2f}, worst {max(errors):.2f}")


def cheap_jobs() -> None:
    for job, records in CHEAP.items():
        written, tuned = (timed_run(PYTHON_JOBS, job, records, *flags) for flags in (AS_WRITTEN, TUNED))
        seconds = [run.times["running"] for run in (written, tuned)]
        print(
            f"{job:<14}as written {seconds[0]:.1f} s, tuned {seconds[1]:.1f} s; "
            f"{described(tuned)} (as written {written.times['submitting']:.0f} s)",
            flush=True,
        )


def main() -> None:
    parts = {"predicted": predicted_jobs, "sql": sql_jobs, "cheap": cheap_jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or onnxruntime reports to its makers.
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
