"""The HTML report. Headless Chromium shows the pages whose escaping or layout is tested."""

import functools
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import pytest
from counters import MODEL, STOPPED, corrected, job, manifest_for, snapshots
from graphs import context, function, keyed, line, planned, report, sink, source, topic
from outputs import blank_charts, new_session

from jax_model.workload import Partitioning, Workers
from pyflink_panda.core.cluster import Cluster, TaskManager
from pyflink_panda.core.graph import Edge
from pyflink_panda.core.plan import TrialResult
from pyflink_panda.core.profile import Basis
from pyflink_panda.core.traits import Effects, Traits
from pyflink_panda.explain.report.job_graph import Box, job_graph
from pyflink_panda.live.comparison import Comparison, Line, Pair
from pyflink_panda.live.outlook import outlook_of
from pyflink_panda.live.report import report_observation
from pyflink_panda.pipeline.outputs.report import report_plan
from pyflink_panda.pipeline.outputs.table import publish

HOSTILE = [
    '</svg><script>alert(1)</script><img src="x">',
    "$x^$ {{ 7 * 7 }} &amp;",
    "\x1b[31m\u202e\ud800",
    "\u8a08\u6570",
]
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
# Runs in a page of its own, since the report forbids scripts.
_INSPECTOR = """<meta charset="utf-8"><iframe src="page.html" width="1100" height="800"></iframe>
<pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const box = each => ["left", "top", "right", "bottom"].map(side => each.getBoundingClientRect()[side]);
  document.querySelector("pre").textContent = JSON.stringify({
    tags: [...new Set(all("*").map(each => each.localName))],
    headings: all("h1, h2").map(each => each.textContent),
    names: all("td.name").map(each => each.textContent),
    text: page.body.textContent,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    charts: all("svg").map(svg => ({
      box: box(svg),
      labels: [...svg.querySelectorAll("text")].map(each => [each.textContent, box(each)]),
    })),
  });
};
</script>"""


def with_options(plan, **options):
    return replace(plan, context=replace(plan.context, options=plan.context.options._replace(**options)))


class PageReader(HTMLParser):
    """Reads a page's headings, text and chart labels, as the inspector does but without their boxes."""

    def __init__(self):
        super().__init__()
        self.page, self.collecting = {"headings": [], "text": "", "charts": []}, None

    def handle_starttag(self, tag, _):
        if tag == "svg":
            self.page["charts"].append({"labels": []})
        elif tag in ("h1", "h2", "text"):
            self.collecting = ""

    def handle_data(self, data):
        self.page["text"] += data
        if self.collecting is not None:
            self.collecting += data

    def handle_endtag(self, tag):
        if tag == "text":
            self.page["charts"][-1]["labels"].append((self.collecting, None))
        elif tag in ("h1", "h2"):
            self.page["headings"].append(self.collecting)


def parsed(folder):
    reader = PageReader()
    reader.feed((folder / "page.html").read_text().partition("<body>")[2])
    return reader.page


def shown(folder, *plans, read=parsed):
    session = new_session()
    for name, plan in plans:
        report_plan(session, name, with_options(plan, report=folder / "page.html"))
    return read(folder)


def inspected(folder):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    (folder / "inspector.html").write_text(_INSPECTOR)
    flags = [
        "--headless",
        "--disable-gpu",
        "--allow-file-access-from-files",
        f"--user-data-dir={folder / 'user'}",
    ]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [chromium, *flags, *_QUIET, "--dump-dom", (folder / "inspector.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(unescape(re.search("<pre>(.*)</pre>", dom, re.DOTALL)[1]))


@functools.cache
def plan_with_a_pin(*names, slots=8):
    graph = line(
        source(),
        function("a", hints={"threads": 1}),
        function("b", traits=Traits(state=("self.seen",))),
        keyed("c"),
        sink(),
    )
    named = (replace(op, name=name) for op, name in zip(graph.operators, names, strict=False))
    graph = replace(graph, operators=(*named, *graph.operators[len(names) :]))
    costs = (report(name, wait, cpu=1e-5) for name, wait in (("a", 0.01), ("b", 0.004), ("c", 0.002)))
    return planned(context(graph, *costs, slots=slots, order="any", report="page.html"))


def test_the_page_shows_each_job_with_its_reasons_gains_curves_and_trials(tmp_path):
    plan = plan_with_a_pin()
    tried = replace(plan, trials=(TrialResult(plan.layout, 111, 222),))
    page = shown(tmp_path, ("first", plan), (None, tried))
    parts = ["The job", "Why", "What overriding a limit would gain", "Against slots"]
    parts += ["Throughput against latency", "Where the latency goes"]
    assert page["headings"] == ["Plan for first", *parts, "Plan for Job 1", "Trials", *parts]
    assert re.search(r"self\.seen.*--panda-hint b\.stateless=true.*times\)", page["text"], re.DOTALL)
    graph, slots, intervals, latency, trials, *_ = (
        [text for text, _ in chart["labels"]] for chart in page["charts"]
    )
    assert f"1 \N{RIGHTWARDS ARROW} {plan.rows[1].after}" in graph
    assert sum("bottleneck" in text for text in graph) == 1
    assert {"this plan", "90% likely"} <= set(slots)
    parts = {"bundles", "buffers", "queues", "functions", "windows and sources"}
    assert parts <= {text.partition(":")[0] for text in latency}
    assert {"bundle time", "20 ms", "1 s"} <= set(intervals)
    assert all(re.search(f"{row.basis}{re.escape(row.reason)}", page["text"]) for row in plan.rows)
    assert {"111", "222"} <= set(trials)


def test_the_page_shows_threads_fan_outs_and_what_the_plan_assumes_and_reorders(tmp_path):
    client = Traits(effects=Effects(connects=True))
    functions = (
        function("ask", traits=client, hints={"threads": 16, "max_parallelism": 16}),
        function("score"),
        keyed("count"),
    )
    graph = line(source(), *functions, sink(sink_class="PrintSinkFunction"), workers=Workers.PER_SLOT)
    costs = report("ask", 0.01, cpu=1e-5), report("score", 0.002), report("count", 0.002, cpu=1e-5)
    plan = planned(context(graph, *costs, slots=2))
    page = shown(tmp_path, ("in order", plan), read=inspected)
    chart = page["charts"][0]
    labels = dict(chart["labels"])
    assert {"1 x 16 threads", "1 \N{RIGHTWARDS ARROW} 2 in order"} <= labels.keys()
    assert labels["1 x 16 threads"][2] < min(box[0] for text, box in chart["labels"] if "%" in text)
    assert re.search(r"ask\s*1 x 16 threads.*score\s*1 \N{RIGHTWARDS ARROW} 2\s", page["text"], re.DOTALL)
    assert (tmp_path / "page.html").read_text().count('class="short changed"') == 3
    assert "Orderkept for each key" in page["text"]
    assert "Assumesthat the service of ask keeps up" in page["text"]


@blank_charts()
def test_a_flag_that_gains_nothing_says_so_and_the_curve_says_how_far_it_may_go(tmp_path):
    pinned = shown(tmp_path, ("pinned", plan_with_a_pin()))["text"]
    graph = line(source(), function("a"), function("b", traits=Traits(state=("self.seen",))), sink())
    known = context(graph, report("a", 0.01, cpu=0), slots=2, order="any", report="page.html")
    free = shown(tmp_path, ("free", planned(known)))["text"]
    assert re.search(r"b\.stateless=true\s+no gain", free)
    assert "no gain" not in pinned
    assert "up to the 2 that it may take" in free
    assert "up to the 8 that it may take" in pinned


@pytest.mark.long
@blank_charts()
def test_the_jobs_own_limits_have_their_gains_too(tmp_path):
    def plan_for(is_set=True, most=2, **options):
        set_by_hand, quota = (
            function("a", pinned_by_user=is_set),
            function("b", hints={"max_parallelism": most}),
        )
        graph = line(source(pinned_by_user=True), set_by_hand, quota, sink())
        return planned(
            context(
                graph, report("a", 0.01, cpu=0), report("b", 0.002, cpu=0), slots=8, order="any", **options
            )
        )

    plan = plan_for(report="page.html")
    assert {gain.causes: gain.outcome.layout for gain in plan.gains} == {
        ("a: the job sets its parallelism",): plan_for(is_set=False).layout,
        ("b: a hint allows 2 at most",): plan_for(most=None).layout,
    }
    assert plan.gains[0].outcome.prediction.throughput > 5 * plan.forecast.throughput.value
    assert shown(tmp_path, ("own", plan))["text"].count("a change to the job or its hint") == 2


@blank_charts()
def test_a_latency_that_is_longest_on_a_quiet_input_is_told_for_that_rate(tmp_path):
    """At the full rate, the small bundles fill long before their timer."""
    own = {"settings": (("bundle_size", 50),), "configured": frozenset({"python.fn-execution.bundle.size"})}
    graph = line(source(), function("a"), sink(), **own)
    plan = planned(context(graph, rate=5000, latency=0.5, slots=4, order="any", report="page.html"))
    outcome = plan.outcome
    assert outcome.waits.spent.sum() == pytest.approx(outcome.latency.value)
    (own,) = (
        each
        for each in outcome.by_flush_intervals
        if each.intervals.bundle_seconds == plan.layout.bundle_seconds
    )
    assert own.latency.value == pytest.approx(outcome.latency.value)
    assert "at 5 records/s, where it is longer than at 5,000" in shown(tmp_path, ("quiet", plan))["text"]


def test_a_page_that_would_rest_on_a_guess_has_no_latency_load_or_bottleneck(tmp_path):
    graph = line(source(), function("a"), sink(sink_class="JdbcSink"))
    plan = planned(context(graph, report("a", 0.01, cpu=0), slots=2, order="any", report="page.html"))
    page = shown(tmp_path, ("guessed", plan))
    assert page["headings"] == ["Plan for guessed", "The job", "Why", "Against slots"]
    ((*labels,),) = ([text for text, _ in chart["labels"]] for chart in page["charts"])
    assert not [text for text in labels if "%" in text or "bottleneck" in text]


def test_a_job_with_no_python_has_no_bundles_to_trade(tmp_path):
    page = shown(tmp_path, ("jvm", planned(context(line(source(), sink()), slots=2, report="page.html"))))
    assert "Against slots" in page["headings"]
    assert "Throughput against latency" not in page["headings"]


@pytest.mark.parametrize(
    ("own", "times"),
    [
        (0, [1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01]),
        (0.02, [1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01]),
        (0.25, [1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01]),
    ],
)
def test_the_bundle_curve_runs_both_ways_from_the_jobs_own_time(own, times):
    graph = line(source(), function("a"), sink(), settings=(("bundle_seconds", own),))
    plan = planned(context(graph, slots=1, report="page.html"))
    assert [each.intervals.bundle_seconds for each in plan.outcome.by_flush_intervals] == times


def test_the_graph_shows_chains_and_slot_groups(tmp_path):
    def drawn(*places):
        boxes = [
            Box(f"op{at}", f"op{at}", (f"op{at - 1}",) if at else (), 1, 1, chain, group, 0.5, False)
            for at, (chain, group) in enumerate(places)
        ]
        return job_graph(boxes, "Parallelism", "Load")

    def thickest(svg):
        return max(map(float, re.findall(r"stroke-width: ([\d.]+)", svg)), default=1)  # As in SVG.

    chained, parted = drawn((0, "default"), (0, "default")), drawn((0, "default"), (1, "apart"))
    assert thickest(chained) > thickest(parted)
    assert "apart" in parted


def test_names_stay_text_and_the_page_asks_for_nothing(tmp_path):
    page = shown(tmp_path, (HOSTILE[0], plan_with_a_pin(*HOSTILE, slots=2)), read=inspected)
    assert page["names"][:4] == [*HOSTILE[:2], "\\x1b[31m\\u202e\\ud800", HOSTILE[3]]
    assert f"{HOSTILE[1]}  (a)" in [text for text, _ in page["charts"][0]["labels"]]
    assert not {"script", "img", "link", "iframe", "image", "a"} & set(page["tags"])
    assert not re.findall(r"""(?:href="|url\()[^#]""", (tmp_path / "page.html").read_text())


def test_an_observed_job_has_its_figures_beside_the_predicted_and_its_reasons_as_text(tmp_path):
    figures = (Pair(111, 222), Pair(1, None), Pair(0.5, 0.6), Pair(0.001, 0.002), Pair(0.25, 0.75), 0.1)
    only = Line("map-2", HOSTILE[1], (), 2, 4, 1, "default", Basis.HINTED, HOSTILE[0], True, *figures)
    scaled = replace(only, id="map-3", name="ask", inputs=("map-2",), threads=8, ordered_fan_out=True)
    seen = Comparison(1, "orders", "0" * 32, 60, 4, 222, 222, None, True, Pair(111, 222), (only, scaled), ())
    report_observation(tmp_path / "page.html", seen, None)
    page = inspected(tmp_path)
    assert "222 (111)" in page["text"]
    assert f"map-2{HOSTILE[1]}2hinted{HOSTILE[0]}" in page["text"]
    assert not {"script", "img"} & set(page["tags"])
    graph, busy = ([text for text, _ in chart["labels"]] for chart in page["charts"])
    assert {"2 \N{RIGHTWARDS ARROW} 4", "2 \N{RIGHTWARDS ARROW} 4 x 8 threads in order"} <= set(graph)
    assert "map-3ask4 x 8 threads in order222 (111)" in page["text"]
    assert {"25", "75"} <= set(busy)


def observed(folder, manifest, counters):
    """The counters are simulated: the function that the pilot could not run passes 80 records a second."""
    cluster = Cluster((TaskManager("a", 4, 4, 4, 16 * 2**30),))
    outlook = outlook_of(manifest, corrected(manifest, counters), cluster, MODEL)
    figures = (*[Pair(1, 1)] * 5, 0)
    lines = tuple(
        Line(x.id, x.name, (), 1, 1, 1, "default", x.basis, "", False, *figures) for x in manifest.entries
    )
    seen = Comparison(1, "orders", "0" * 32, 60, 1, 80, 80, None, True, Pair(1, 80), lines, ())
    report_observation(folder / "page.html", seen, outlook)
    return outlook, parsed(folder)


@pytest.mark.long
def test_an_observed_job_has_its_curves_and_its_latency_by_the_observed_costs(tmp_path):
    known = context(job(topic(4), function("call", hints={"threads": 1}), sink()), STOPPED, order="any")
    manifest = manifest_for(known)
    outlook, page = observed(tmp_path, manifest, snapshots(manifest, ["topic"] * 3, [80] * 4, {"topic": 1}))
    curve = {each.layout.slots: each.prediction.throughput for each in outlook.curve}
    assert curve == pytest.approx({1: 80, 2: 160, 4: 320}, rel=0.05)
    assert outlook.as_it_runs.prediction.throughput == pytest.approx(80, rel=0.05)
    *_, against_slots, intervals, latency = (
        [text for text, _ in chart["labels"]] for chart in page["charts"]
    )
    assert {"slots", "300"} <= set(against_slots)
    assert [text for text in against_slots if text.endswith(" s")] == ["5 s", "10 s"]
    assert "call" in latency
    assert "at 56" in page["text"]
    assert {"bundle time", "10 ms", "1 s"} <= set(intervals)
    slowest, *_, quickest = outlook.as_it_runs.by_flush_intervals
    assert quickest.latency.value < slowest.latency.value / 5


@blank_charts()
def test_an_observed_job_says_what_overriding_its_pin_would_gain_by_the_observed_costs(tmp_path):
    pinned = function("call", traits=Traits(state=("self.seen",)), hints={"threads": 1})
    manifest = manifest_for(context(job(topic(4), pinned, sink()), STOPPED, order="any"))
    counters = snapshots(manifest, ["topic"] * 3, [80] * 4, {"topic": 1})
    outlook, page = observed(tmp_path, manifest, counters)
    (gain,) = outlook.gains
    assert outlook.fastest.prediction.throughput == pytest.approx(80, rel=0.05)
    assert gain.outcome.prediction.throughput == pytest.approx(320, rel=0.05)
    assert re.search(
        r"self\.seen.*call\.stateless=true\s+43\d\d records/s \(4\.0 times\)", page["text"], re.S
    )


@pytest.mark.long
def test_at_a_hundred_operators_no_label_is_small_cut_off_or_under_another(tmp_path):
    functions = [(keyed if at % 7 == 6 or at >= 86 else function)(f"step-{at}") for at in range(98)]
    functions[3] = replace(functions[3], name="a name that goes on and on " * 20)
    functions[40] = replace(functions[40], function=Traits(state=("self.seen",)))
    trunk = line(source(), *functions[:86], sink(), workers=Workers.PER_SLOT)
    forks = (Edge("step-20", branch.id, Partitioning.HASH) for branch in functions[86:])
    graph = replace(trunk, operators=(*trunk.operators, *functions[86:]), edges=(*trunk.edges, *forks))
    known = context(graph, report("step-40", 0.01, cpu=0), slots=2, order="any", report="page.html")
    page = shown(tmp_path, ("large", planned(known)), read=inspected)
    assert len(page["names"]) == 100
    assert {"What overriding a limit would gain", "Against slots"} <= set(page["headings"])
    assert page["overflow"] == 0
    for chart in page["charts"]:
        boxes = [box for _, box in chart["labels"]]
        for at, (left, top, right, bottom) in enumerate(boxes):
            assert bottom - top >= 11
            assert chart["box"][0] - 1 <= left < right <= chart["box"][2] + 1
            assert not any(left < b[2] and b[0] < right and top < b[3] and b[1] < bottom for b in boxes[:at])


@blank_charts()
def test_a_report_that_cannot_be_written_stops_only_a_dry_run(tmp_path, capsys):
    plan = with_options(plan_with_a_pin(), report=tmp_path / "gone/page.html")
    publish(new_session(), "job", plan)
    assert "warning: no report was written" in capsys.readouterr().err
    with pytest.raises(OSError, match="gone"):
        publish(new_session(), "job", with_options(plan, dry_run=True))
