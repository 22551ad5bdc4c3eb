"""The examples in the README and the manual do what they show."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer
from harness import ROOT, python, run

from pyflink_panda.cli.app import app
from pyflink_panda.cluster.description import read_description
from pyflink_panda.options.table import OPTIONS
from pyflink_panda.planfile.reading import read_plans

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What the manual's snippets and commands take for granted.
BEFORE = """
import time
from pyflink.datastream import StreamExecutionEnvironment
import pyflink_panda

def enrich(order):
    time.sleep(0.001)
    return order

env = StreamExecutionEnvironment.get_execution_environment().set_parallelism(1)
orders = env.from_collection(range(300))
"""
AFTER = """
enriched.map(geocode).print()
env.execute("orders")
"""
# Others test them.
NEEDS_MORE = re.compile(r"pyflink-panda (observe|watch|collect|train|evaluate) |.*mine\.npz")


def blocks(language, pages=PAGES):
    found = (
        block
        for page in pages
        for block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    )
    return [text for marked, text in found if marked == language]


def commands():
    lines = (line.removeprefix("$ ") for text in blocks("") for line in text.splitlines())
    return [line for line in lines if line.startswith(("pyflink-panda ", "python job.py "))]


@pytest.mark.long
def test_the_readme_shows_lines_of_the_demo_and_the_plan_that_they_print():
    demo, ((shown,), printed) = (
        ROOT / "examples/enrichment.py",
        (blocks("python", PAGES[:1]), blocks("", PAGES[:1])[-1]),
    )
    assert {line.removesuffix(" ...") for line in shown.splitlines()} <= set(demo.read_text().splitlines())
    ran = python(demo, "--panda-dry-run").stderr

    def rows(plan):
        return re.findall(
            r"^ (\S+-\d+ +\w+|Slots|Workers|Throughput|Latency|90% likely|Run time|Bottleneck)", plan, re.M
        )

    assert rows(ran) == rows(printed)
    for plan in (ran, printed):
        (threads,) = re.findall(r"Enrich +1 x (\d+) threads +\d+% +waits \d+ ms a record", plan)
        assert re.search(
            rf"Slots +1\b.*Bottleneck +the ({threads} threads of|GIL of a worker, held most by) Enrich",
            plan,
            re.S,
        )


@pytest.mark.timeout(1200)
@pytest.mark.long
def test_the_commands_run_on_a_job_that_is_made_of_the_snippets(tmp_path):
    (snippet,) = blocks("python", PAGES[1:])
    (tmp_path / "job.py").write_text(BEFORE + snippet + AFTER)
    (tmp_path / "cluster.yaml").write_text(blocks("yaml")[0])
    runnable = [command for command in commands() if not NEEDS_MORE.match(command)]
    assert len(runnable) >= 7
    for command in runnable:
        program, *arguments = shlex.split(command, comments=True)
        assert "PANDA: " in run(Path(sys.executable).with_name(program), *arguments, cwd=tmp_path).stderr, (
            command
        )
    assert {"plan.json", "plan.html", "tried.json"} <= {each.name for each in tmp_path.iterdir()}


def test_every_other_command_and_each_example_in_the_help_is_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("benchmarks", "examples"):
        shutil.copytree(ROOT / folder, folder)
    Path("conf").mkdir()
    for name in (
        "conf/config.yaml",
        "kafka_scoring.py",
        "job.py",
        "mine.jsonl",
        "mine.npz",
        "plan.json",
        "deployment.yaml",
    ):
        Path(name).touch()
    known = typer.main.get_command(app).commands
    examples = [re.search("Example: (.*)", command.help)[1] for command in known.values()]
    shown = "".join(blocks("sh") + blocks("console"))
    examples += re.findall(r"^(?:\$ )?(pyflink-panda .*)", shown.replace("\\\n", ""), re.M)
    for line in examples + [each for each in commands() if each.startswith("pyflink-panda")]:
        _, name, *arguments = shlex.split(line, comments=True)
        assert known[name].make_context(name, arguments).params, line


@pytest.mark.parametrize(("language", "read"), [("yaml", read_description), ("json", read_plans)])
def test_the_files_that_are_shown_can_be_read(tmp_path, language, read):
    assert blocks(language)
    for text in blocks(language):
        (tmp_path / "shown").write_text(text)
        assert read(tmp_path / "shown")


def test_the_manual_lists_every_option_and_its_links_lead_somewhere():
    usage = (ROOT / "docs/usage.md").read_text()
    listed = re.findall(
        r"^\| `(\w+)` \|", usage[usage.index("## Options") : usage.index("## Commands")], re.M
    )
    assert listed == [option.name for option in OPTIONS]
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            titles = re.findall("^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
            assert heading in [
                "",
                *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles),
            ], page
