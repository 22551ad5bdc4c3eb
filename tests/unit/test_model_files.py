"""Corpora and weights as users hand them over, and the commands that take them."""

import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from graphs import HOST, context, function, line, report, sink, source
from typer.testing import CliRunner
from workloads import CORPUS, shipped_corpus

from jax_model.evaluation.held_out import evaluate_held_out
from jax_model.evaluation.scores import between_repeats
from jax_model.gnn.model import LearnedModel
from jax_model.training.corpus import Family, LatencyMeasurement, append_to_corpus, read_corpus
from jax_model.training.predictors import log_errors, predictor_of
from jax_model.training.samples import paced_samples, saturated_samples
from jax_model.training.validation import Trained
from jax_model.weights import (
    SHIPPED,
    encode_weights,
    shipped_weights,
    weights_from,
)
from pyflink_panda import auto_parallelism
from pyflink_panda.cli.app import app
from pyflink_panda.pipeline.plan import make_plan
from pyflink_panda.solve.planner import Planner

RELEASED = Path(__file__).parent / "format_1" / "weights.npz"


@pytest.fixture(scope="module")
def corpus():
    return shipped_corpus()


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_a_corpus_can_be_appended_to_and_names_a_bad_line(corpus, tmp_path):
    path = Path(shutil.copy(CORPUS, tmp_path))
    append_to_corpus(path, corpus[0])
    assert read_corpus(path) == [*corpus, corpus[0]]
    path.write_text('\n{"format": 3}\n')
    with pytest.raises(ValueError, match="line 2: it has format 3; upgrade"):
        read_corpus(path)


@pytest.mark.parametrize(
    ("encoding", "newline", "can_be_added_to"),
    [
        ("utf-8", "\r", True),
        ("utf-8-sig", "\r\n", True),
        ("utf-16", "\r\n", False),
        ("utf-16-be", "\n", False),
    ],
)
def test_a_corpus_that_an_editor_saved(corpus, tmp_path, encoding, newline, can_be_added_to):
    path, two = tmp_path / "corpus", [corpus[0], replace(corpus[1], application="café")]
    for deployment in two:
        append_to_corpus(path, deployment)
    path.write_text(path.read_text().replace("\\u00e9", "é").rstrip(), encoding, newline=newline)
    assert read_corpus(path) == two
    if can_be_added_to:
        append_to_corpus(path, corpus[2])
        assert read_corpus(path) == [*two, corpus[2]]
    else:
        with pytest.raises(ValueError, match="only UTF-8 text can be added to"):
            append_to_corpus(path, corpus[2])
        assert read_corpus(path) == two


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"application": "caf\xe9"}', "corpus: it is not UTF-8 text"),
        (b'\n\n{"format": 1, "que', "line 3: Invalid JSON"),
        (b"[" * 100_000, "line 1: Invalid JSON"),
        (b"[]", "line 1: Input should be a dictionary"),
    ],
    ids=["stray byte", "cut", "nested", "no object"],
)
def test_a_corpus_that_is_not_json_lines_is_refused(tmp_path, content, complaint):
    (tmp_path / "corpus").write_bytes(content)
    with pytest.raises(ValueError, match=complaint):
        read_corpus(tmp_path / "corpus")


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        ('"inflow":1.0', '"inflow":NaN', "inflow: .*finite"),
        ('"parallelism":[1,', '"parallelism":[', "an entry for each stage"),
        ('"parallelism":[1,', '"parallelism":[0,', "must be positive"),
        ('"upstream":0,', '"upstream":99,', "a link"),
        ('"p95_seconds":', '"p95_seconds":-', "must be positive"),
    ],
)
def test_a_corpus_that_cannot_be_is_refused(tmp_path, good, bad, complaint):
    (tmp_path / "corpus").write_text(CORPUS.read_text().replace(good, bad, 1))
    with pytest.raises(ValueError, match=f"line 1: .*{complaint}"):
        read_corpus(tmp_path / "corpus")


def test_the_shipped_weights_are_small_and_read_back(tmp_path):
    (tmp_path / "copy").write_bytes(encode_weights(shipped_weights()))
    assert encode_weights(weights_from(tmp_path / "copy")) == encode_weights(shipped_weights())
    assert SHIPPED.stat().st_size < 5e6


def edited(path=SHIPPED, **changes):
    with np.load(path) as stored:
        arrays = {name: array for name, array in (dict(stored) | changes).items() if array is not None}
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def test_weights_of_format_1_keep_their_constants_and_have_seen_no_threads(tmp_path):
    (tmp_path / "old.npz").write_bytes(edited(RELEASED, **{"constants/entry": 7.0}))
    weights = weights_from(tmp_path / "old.npz")
    assert weights.constants == {**weights_from(RELEASED).constants, "entry": 7.0}
    assert weights.coverage["threads"] == 1


def bomb():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("format.npy", bytes(65 * 2**20))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda: b"", "damaged"),
        (lambda: SHIPPED.read_bytes()[:-100], "damaged"),
        (lambda: edited(format=np.array([print], object)), "damaged"),
        (lambda: edited(format=4), "format 4"),
        (lambda: edited(**{"constants/entry": None}), "lacks 'constants/entry'"),
        (lambda: edited(**{"constants/entry": -1.0}), "positive"),
        (lambda: edited(**{"latency/Dense_0/bias": np.zeros(3)}), "floats of shape"),
        (lambda: edited(RELEASED, **{"latency/Dense_1/kernel": np.zeros((4, 3, 16))}), "floats of shape"),
        (lambda: edited(RELEASED, **{"latency/Dense_1/bias": np.zeros((4, 9))}), "floats of shape"),
        (bomb, "over 64 MB"),
    ],
    ids=[
        "empty",
        "cut",
        "pickled",
        "newer",
        "incomplete",
        "negative",
        "misshapen",
        "old kernel",
        "old bias",
        "huge",
    ],
)
def test_bad_weights_are_refused_before_any_job_starts(tmp_path, content, complaint):
    (tmp_path / "weights.npz").write_bytes(content())
    with pytest.raises(ValueError, match=f"model: .*{complaint}"):
        auto_parallelism(model=tmp_path / "weights.npz")


@pytest.mark.long
def test_the_solver_plans_with_the_weights_that_it_is_given(tmp_path):
    """In these, a record takes 50 ms to get into Python."""
    (tmp_path / "slow.npz").write_bytes(edited(**{"constants/entry": 50_000.0}))
    known = context(line(source(), function("cheap"), sink()), report("cheap"), slots=1)
    with Planner(tmp_path / "slow.npz") as planner:
        assert 5 < make_plan(known, HOST, planner.solve).forecast.throughput.value < 80


def test_train_leaves_the_held_out_queries_out(corpus, tmp_path):
    for deployment in (each for each in corpus if each.held_out or each.query in (1, 4)):
        append_to_corpus(tmp_path / "corpus", deployment)
    ran = command("train", tmp_path / "corpus", "--output", tmp_path / "weights.npz")
    assert (ran.exit_code, (tmp_path / "weights.npz").exists()) == (2, False)
    assert "4 queries that are not held out, and there are 2" in ran.stderr


def fitted_at_once(*_):
    """Stands in for `fit`, which compiles for many seconds. Here, entering Python costs more."""
    weights = shipped_weights()
    return replace(weights, constants={**weights.constants, "entry": 500.0})


@pytest.mark.parametrize(
    "fits", [False, pytest.param(True, marks=pytest.mark.long)], ids=["stand-in", "real"]
)
def test_train_writes_weights_that_evaluate_takes(corpus, tmp_path, monkeypatch, fits):
    if not fits:
        monkeypatch.setattr("jax_model.training.validation.fit", fitted_at_once)
    monkeypatch.setattr("jax_model.training.validation.FOLDS", 2)
    monkeypatch.chdir(tmp_path)  # Where `evaluate` draws by default.
    for deployment in corpus[:10]:
        append_to_corpus(tmp_path / "corpus", deployment)
    ran = command("train", tmp_path / "corpus", "--output", tmp_path / "mine.npz", "--json")
    assert json.loads(ran.stdout)["validation"]["latency"]["network"]["median"] > 1
    mine, shipped = (
        command("evaluate", tmp_path / "corpus", "--plot", tmp_path / "plot.svg", *model).stdout
        for model in (["--model", tmp_path / "mine.npz"], [])
    )
    assert mine != shipped
    assert [row.split("|")[1].strip() for row in mine.splitlines() if "network" in row] == [
        "Throughput",
        "Latency",
    ]
    assert "New queries of seen kinds" in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
    assert "New queries of seen kinds" in str(
        json.loads(command("evaluate", tmp_path / "corpus", "--json").stdout)
    )


@pytest.fixture
def _unoptimised_compilation():
    """XLA takes longer to optimise a training loop than the loop takes on a few samples."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.usefixtures("_unoptimised_compilation")
@pytest.mark.long
def test_one_observed_job_is_enough_to_fine_tune_on(corpus, tmp_path):
    """The line is simulated: a job without Python that reaches half the throughput, and has no latency."""
    job = next(each for each in corpus if each.family is Family.JVM and saturated_samples([each]))
    points = tuple(replace(each, throughput=each.throughput / 2, paced=(), usage=None) for each in job.points)
    append_to_corpus(tmp_path / "seen", job := replace(job, family=Family.OBSERVED, points=points))
    ran = command("train", tmp_path / "seen", "--fine-tune", "--output", tmp_path / "mine.npz")
    assert ran.stderr.count("is not validated, and keeps its intervals") == 2
    shipped, mine, samples = shipped_weights(), weights_from(tmp_path / "mine.npz"), saturated_samples([job])
    before, after = (
        abs(log_errors(predictor_of(LearnedModel(x))(samples), samples)).mean() for x in (shipped, mine)
    )
    assert after < before / 2
    assert mine.errors == shipped.errors
    assert all(np.array_equal(mine.latency[name], each) for name, each in shipped.latency.items())


@pytest.mark.parametrize(("name", "flag"), [("train", "--output"), ("evaluate", "--plot")])
def test_measurements_are_never_overwritten(tmp_path, name, flag):
    path = Path(shutil.copy(CORPUS, tmp_path / "corpus.svg"))
    ran = command(name, path, flag, path)
    assert (ran.exit_code, path.read_bytes()) == (2, CORPUS.read_bytes())
    assert "would be lost" in ran.stderr


@pytest.mark.long
def test_no_model_is_scored_on_a_query_or_a_range_that_it_was_trained_on(corpus, monkeypatch):
    training_sets = []

    def train(saturated, paced):
        training_sets.append([sample.deployment for sample in [*saturated, *paced]])
        return Trained(shipped_weights(), {})

    monkeypatch.setattr("jax_model.evaluation.held_out.train", train)
    monkeypatch.setattr("jax_model.evaluation.baselines.fit", lambda *samples: train(*samples).weights)
    monkeypatch.setattr("jax_model.evaluation.baselines._TREES", 1)
    for budget in ("_PIECES_OF_WORK", "_MOST_PIECES_OF_WORK"):
        monkeypatch.setattr(f"jax_model.simulator.measures.{budget}", 1)
    found = list(evaluate_held_out(corpus[::4], shipped_weights(), compare=True))
    tested = {sample.deployment.query for result in found for sample in result.samples}
    assert tested
    assert not tested & {deployment.query for training_set in training_sets for deployment in training_set}
    assert [
        max(max(each.layout.parallelism) for each in training_set) for training_set in training_sets[1:3]
    ] == [8, 8]
    assert {
        point.host.cores
        for training_set in training_sets[3:]
        for each in training_set
        for point in each.points
    } == {1}
    assert {tuple(result.answers) for result in found} == {
        ("network", "analytical", "simulator", "no pilot", "boosting")
    }


def test_the_noise_floor_compares_each_setting_with_its_repeat(corpus):
    first = corpus[1]
    again = replace(
        first, repeat=1, points=tuple(replace(p, throughput=2 * p.throughput) for p in first.points)
    )
    assert between_repeats(saturated_samples([first, corpus[2], again])) == pytest.approx([-np.log(2)] * 3)


def test_the_noise_floor_compares_each_load_only_with_the_same_load(corpus):
    def paced(repeat, *seconds):
        loads = tuple(
            LatencyMeasurement(100 * at, each, each, 99) for at, each in enumerate(seconds, start=1)
        )
        return replace(corpus[1], repeat=repeat, points=(replace(corpus[1].points[0], paced=loads),))

    ratios = between_repeats(paced_samples([paced(0, 1, 10), paced(1, 2, 30)]))
    assert ratios == pytest.approx(-np.log([2, 3]))
