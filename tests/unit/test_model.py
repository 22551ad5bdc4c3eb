"""The analytical model's laws, and the chain from the corpus to the shipped weights."""

import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from graphs import HOST

from jax_model.analytical import AnalyticalModel, backbone
from jax_model.corpus import append_to_corpus, read_corpus, steady_points
from jax_model.evaluation import q_errors
from jax_model.learned import LearnedModel
from jax_model.prediction import Resource
from jax_model.skew import busiest_share
from jax_model.training import train
from jax_model.weights import encode_weights, read_weights
from jax_model.workload import Cost, Keys, Kind, Layout, Link, Stage, Workers, Workload

CORPUS = Path(__file__).parents[2] / "benchmarks" / "starter-corpus.jsonl"
PYTHON, NATIVE, WAIT = Cost(0.01, 0.01, 0.01), Cost(0.01, 0.01, 0), Cost(0.01, 0, 0)


def chain(*costs, fusable=True):
    stages = (Stage(Kind.SOURCE), *(Stage(Kind.MAP, python=True, cost=cost) for cost in costs))
    return Workload(stages, tuple(Link(at, at + 1, fusable=fusable and at > 0) for at in range(len(costs))))


def layout(*widths, workers=Workers.PER_SLOT, **fields):
    return Layout((1, *widths), ("default",) * (len(widths) + 1), workers, **fields)


@pytest.mark.parametrize(
    ("workload", "deployed", "throughput", "resource"),
    [
        (chain(PYTHON), layout(2, workers=Workers.LOOPBACK), 100, Resource.GIL),
        (chain(PYTHON), layout(2), 200, Resource.THREAD),
        (chain(PYTHON), layout(8), 400, Resource.CORES),
        (chain(NATIVE), layout(8, workers=Workers.LOOPBACK), 400, Resource.CORES),
        (chain(WAIT), layout(8), 800, Resource.THREAD),
        (chain(WAIT, WAIT), layout(1, 1), 50, Resource.THREAD),
        (chain(WAIT, WAIT, fusable=False), layout(1, 1), 100, Resource.THREAD),
        (chain(PYTHON, PYTHON, fusable=False), layout(1, 1), 50, Resource.GIL),
        (
            chain(PYTHON, PYTHON, fusable=False),
            layout(1, 1, workers=Workers.PER_OPERATOR),
            100,
            Resource.THREAD,
        ),
    ],
)
def test_the_three_resources(workload, deployed, throughput, resource):
    prediction = backbone(workload, deployed, HOST)
    assert prediction.throughput == pytest.approx(throughput, rel=0.05)
    assert prediction.bottleneck[0] is resource


def test_breaking_a_fused_chain_has_a_price():
    fused, apart = (
        backbone(chain(Cost(), Cost(), fusable=each), layout(1, 1), HOST) for each in (True, False)
    )
    assert fused.throughput > 1.5 * apart.throughput


def test_a_hot_key_bounds_what_parallelism_can_spread():
    assert busiest_share(Keys(100_000), 8) == pytest.approx(1 / 8)
    assert 0.6 < busiest_share(Keys(100_000, (0.6,)), 8) < 0.7


def test_bundles_set_the_latency():
    slow, quick = (
        AnalyticalModel().latency_seconds(chain(WAIT), layout(1, bundle_seconds=s), HOST, 10)
        for s in (1, 0.02)
    )
    assert slow > 1 > 0.1 > quick


@pytest.fixture(scope="module")
def corpus():
    return read_corpus(CORPUS)


@pytest.fixture(scope="module")
def shipped():
    return LearnedModel(read_weights())


def test_the_corpus_is_real_and_varies_what_plans_vary(corpus):
    assert len({each.query for each, _ in steady_points(corpus) if not each.emulated}) >= 40
    assert {each.layout.workers for each in corpus} == set(Workers)
    assert any(len(set(each.layout.groups)) > 1 for each in corpus)
    assert len({each.layout.bundle_seconds for each in corpus}) > 2


def test_the_shipped_weights_fit_their_training_data_better_than_the_backbone(corpus, shipped):
    seen = [each for each in corpus if not each.held_out]
    learned, plain = q_errors(shipped, seen), q_errors(AnalyticalModel(), seen)
    assert learned["throughput"].median < plain["throughput"].median
    assert learned["latency"].median < plain["latency"].median


def test_training_learns_a_bias_and_its_weights_read_back(corpus, tmp_path):
    """The points are simulated: a machine that always reaches 60% of the backbone's throughput."""

    def slowed(each):
        predicted = [
            backbone(each.workload_at(point), each.layout, point.host).throughput for point in each.points
        ]
        points = [
            replace(point, throughput=0.6 * rate) for point, rate in zip(each.points, predicted, strict=True)
        ]
        return replace(each, points=tuple(points))

    simulated = [slowed(each) for each in corpus if not each.held_out][:8]
    trained = train(simulated, steps=80)
    (tmp_path / "weights.npz").write_bytes(encode_weights(trained))
    assert jax.tree.all(jax.tree.map(np.array_equal, read_weights(tmp_path / "weights.npz"), trained))
    assert q_errors(LearnedModel(trained), simulated)["throughput"].median < 1.1


def test_a_prediction_does_not_depend_on_the_others_in_its_batch(shipped):
    layouts = [layout(width) for width in range(1, 20)]
    together = shipped.predict(chain(WAIT), layouts, HOST)
    assert together[17].throughput == pytest.approx(
        shipped.predict(chain(WAIT), layouts[17:18], HOST)[0].throughput
    )


def test_the_network_stays_near_the_backbone_far_outside_the_corpus(shipped):
    workload, deployed, host = chain(*[PYTHON] * 40), layout(*[64] * 40), replace(HOST, cores=64)
    ratio = (
        shipped.predict(workload, [deployed], host)[0].throughput
        / backbone(workload, deployed, host).throughput
    )
    assert 0.5 < ratio < 2


def test_weights_of_another_format_are_refused(tmp_path):
    np.savez(tmp_path / "weights.npz", format=2)
    with pytest.raises(ValueError, match="format 2"):
        read_weights(tmp_path / "weights.npz")


def test_a_corpus_can_be_appended_to_and_names_a_bad_line(corpus, tmp_path):
    path = Path(shutil.copy(CORPUS, tmp_path))
    append_to_corpus(path, corpus[0])
    *before, added = read_corpus(path)
    assert (before, added.layout) == (corpus, corpus[0].layout)
    assert added.points[0].throughput == pytest.approx(corpus[0].points[0].throughput, rel=1e-4)
    path.write_text('\n{"format": 2}\n')
    with pytest.raises(ValueError, match="line 2: format"):
        read_corpus(path)
    path.write_text(CORPUS.read_text().replace('"inflow":1.0', '"inflow":NaN', 1))
    with pytest.raises(ValueError, match=r"inflow: .*finite"):
        read_corpus(path)
