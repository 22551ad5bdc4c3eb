"""One job's state, carried through every change of plan."""

import contextlib
import time

import pytest
import user_code
from harness import (
    RESTORE_PATH,
    environment,
    numbers,
    stopped_with_a_savepoint,
    widest_vertex,
    write,
    written,
)
from pyflink.common import Duration, Encoder, Types, WatermarkStrategy
from pyflink.datastream.connectors.file_system import FileSink, FileSource, StreamFormat

from pyflink_panda import auto_parallelism
from pyflink_panda.api import SESSION
from pyflink_panda.options.invocation import read_invocation
from pyflink_panda.pipeline import tune

BRANCHES = ("with uids", "without")


def counting_job(folder, savepoint):
    """Each branch counts the lines of its one key. `slow` never rolls its file, so that is always pending."""
    restore = {RESTORE_PATH: savepoint} if savepoint else {}
    # Within the default timeout, the limit on a checkpoint's wait could hold a plan back on a slow machine.
    checkpoints = {"execution.checkpointing.interval": "200 ms", "execution.checkpointing.timeout": "1 d"}
    env = environment(checkpoints | restore)
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(folder / "in"))
    source = files.monitor_continuously(Duration.of_millis(100)).build()
    for branch in BRANCHES:
        lines = env.from_source(source, WatermarkStrategy.no_watermarks(), "files")
        trail = lines.map(str.strip).name("strip").key_by(len).process(user_code.Trail())
        counts = trail.map(lambda pair: str(pair[2]), Types.STRING())
        write(counts.map(int), folder / branch / "prompt")
        slow = counts.sink_to(
            FileSink.for_row_format(str(folder / branch / "slow"), Encoder.simple_string_encoder()).build()
        )
        for name, step in (
            {"source": lines, "trail": trail, "slow": slow}.items() if branch == "with uids" else ()
        ):
            step.uid(name)
    return env


@pytest.mark.usefixtures("quick_solver")
def test_counts_and_pending_files_go_on_through_every_change(tmp_path, monkeypatch, capsys):
    (tmp_path / "in").mkdir()

    def tuned(slots, costly):
        hints = {costly: {"cost": "0ms", "wait": "50ms"}}
        return auto_parallelism(pilot="off", order="any", hint=hints, slots=slots)

    @contextlib.contextmanager
    def patched(*what):
        with monkeypatch.context() as patch, tuned(3, "Trail"):
            patch.setattr(*what)
            yield

    stages = {
        "as written": (contextlib.nullcontext(), 1),
        "tuned": (tuned(2, "strip"), 2),
        "another plan": (tuned(3, "Trail"), 3),
        "fallback": (patched(tune, "make_plan", None), 1),
        "tuned again": (tuned(2, "strip"), 2),
        "off switch": (patched(SESSION, "invocation", read_invocation(["--no-auto-parallelism"], {})), 1),
        "without PANDA": (contextlib.nullcontext(), 1),
    }
    savepoint = None
    for count, (stage, (how, widest)) in enumerate(stages.items(), start=1):
        (tmp_path / "new").write_text("x\n")
        (tmp_path / "new").rename(tmp_path / "in" / str(count))
        env = counting_job(tmp_path, savepoint)
        with how:
            job = env.execute_async()._j_job_client
        expected, deadline = [str(each) for each in range(1, count + 1)], time.monotonic() + 60
        while time.monotonic() < deadline and any(
            len(written(tmp_path / b / "prompt")) < count for b in BRANCHES
        ):
            time.sleep(0.1)
        deployed = widest_vertex(job)
        savepoint = stopped_with_a_savepoint(job, tmp_path, drain=count == len(stages))

        assert deployed == widest, stage
        for branch in BRANCHES:
            assert sorted(written(tmp_path / branch / "prompt")) == expected, stage
            assert written(tmp_path / branch / "slow") == (expected if count == len(stages) else []), stage
    assert capsys.readouterr().err.count("tuning failed") == 1


@pytest.mark.parametrize(
    ("settings", "warned"), [({"execution.checkpointing.interval": "1 s"}, True), ({}, False)]
)
def test_a_checkpointed_rolling_reduce_gets_a_warning(settings, warned, capsys):
    env = environment(settings)
    numbers(env, 5).key_by(abs).reduce(max).print()
    with pytest.raises(SystemExit), auto_parallelism(dry_run=True):
        env.execute()
    assert ("lose their state on any restart" in capsys.readouterr().err) is warned
