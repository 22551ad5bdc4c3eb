"""What release 0.1.0 wrote still opens whole."""

import base64
import json
import zlib
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from graphs import HOST, discard, function, line, sink, source
from outputs import replay
from workloads import PYTHON, WAIT, chain, latency, layout

from jax_model.gnn.model import LearnedModel
from jax_model.weights import shipped_weights, weights_from
from jax_model.workload import Layout, Workers
from pyflink_panda.core.graph import Checkpoints
from pyflink_panda.core.options import Options
from pyflink_panda.live.manifest import decoded

RELEASED = Path(__file__).parent / "format_1"


def is_within(stored, read):
    """Whether all that was stored has been read. A later release may have more fields."""
    if isinstance(stored, dict):
        return all(key in read and is_within(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(is_within, stored, read))
    return stored == read


def test_the_manifest_of_a_running_job_is_read_with_every_value():
    text = (RELEASED / "manifest.txt").read_text().strip()
    stored = json.loads(zlib.decompress(base64.b32decode(text + "=" * (-len(text) % 8))))
    manifest = decoded(text)
    assert manifest.freedoms
    assert is_within(stored, asdict(manifest))


@pytest.mark.parametrize(
    ("end", "fanned_out"), [(discard(), ()), (sink(), (1, 2))], ids=["unseen", "in order"]
)
def test_a_plan_is_applied_with_every_lever(end, fanned_out):
    graph = line(source(), function("a"), function("b"), end, checkpoints=Checkpoints(1, 10))
    (saved,) = json.loads((RELEASED / "levers.json").read_text())["jobs"]
    assert replay(RELEASED / "levers.json", graph, Options(), None).layout == Layout(
        parallelism=(1, 2, 2, 1),
        groups=("default", "default", "b", "default"),
        workers=Workers.PER_OPERATOR,
        bundle_size=saved["bundle_size"],
        bundle_seconds=saved["bundle_time_ms"] / 1000,
        buffer_timeout_seconds=saved["buffer_timeout_ms"] / 1000,
        new_chains=(1,),
        fanned_out=fanned_out,
    )


def test_weights_open_with_every_array_and_take_the_shipped_constants_that_they_lack():
    weights = weights_from(RELEASED / "weights.npz")
    with np.load(RELEASED / "weights.npz") as stored:
        assert stored["format"] == 1
        for path in set(stored) - {"format"}:
            section, _, name = path.partition("/")
            read, written = np.asarray(getattr(weights, section)[name]), stored[path]
            assert np.array_equal(read[read != 0], written[written != 0]), path  # Zeros widen the networks.
        added = [name for name in weights.constants if f"constants/{name}" not in stored]
    shipped = shipped_weights().constants
    assert weights.constants.keys() == shipped.keys() >= set(added) >= {"handover", "fan_out"}
    assert all(weights.constants[name] == shipped[name] for name in set(added) - {"core_queue"})
    assert weights.constants["core_queue"] < 1e-6  # Their other constants hold that wait.
    assert weights.coverage["threads"] == 1


def test_their_networks_answer_as_they_did_before_they_were_widened():
    model = LearnedModel(weights_from(RELEASED / "weights.npz"))
    asked = chain(PYTHON, WAIT), layout(2, 4), replace(HOST, cores=2)
    (prediction,) = model.predict(asked[0], [asked[1]], asked[2])
    assert prediction.estimate == pytest.approx((176.7082, 1.155513), rel=1e-5)
    assert latency(model, *asked, 50) == pytest.approx((4.408935, 1.369288), rel=1e-5)
    assert model.weights.trained_range == model.weights.coverage


def test_those_weights_predict_by_their_own_values_and_know_that_they_saw_no_threads():
    weights, job = weights_from(RELEASED / "weights.npz"), chain(WAIT)
    plain, threaded = layout(1), layout(1).with_threads({1: 8})
    one, eight = LearnedModel(weights).predict(job, [plain, threaded], HOST)
    assert (one.throughput, eight.throughput) == pytest.approx((100, 800), rel=0.2)
    assert any(
        "thread count of 8" in each for each in LearnedModel(weights).extrapolations(job, threaded, HOST)
    )

    slower = replace(weights, constants={name: 2 * value for name, value in weights.constants.items()})
    assert LearnedModel(slower).predict(job, [plain, threaded], HOST)[1].throughput < eight.throughput
