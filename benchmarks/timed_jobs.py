"""Runs a benchmark's DataStream job in the way that `timed_runs.py` reads."""

import time
from pathlib import Path

from pyflink.common import Encoder, Types
from pyflink.datastream import DataStream
from pyflink.datastream.connectors.file_system import FileSink

from timed_runs import note_times


def run_into(results: DataStream, output: Path, job_name: str) -> None:
    """Writes each result with the time at which it was made, and notes how long the job took."""
    sink = FileSink.for_row_format(str(output), Encoder.simple_string_encoder()).build()
    results.map(lambda result: f"{result} {time.time()}", Types.STRING()).sink_to(sink)
    start = time.monotonic()
    job, submitted = results.get_execution_environment().execute_async(job_name), time.monotonic()
    job.get_job_execution_result().result()
    note_times(output, start, submitted)
