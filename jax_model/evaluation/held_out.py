"""The held-out tests, and each model's answers in them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jax_model.analytical.model import AnalyticalModel
from jax_model.evaluation.baselines import gradient_boosting, without_the_pilot
from jax_model.gnn.model import LearnedModel
from jax_model.prediction import Estimate
from jax_model.simulator.constants import SimulatorConstants
from jax_model.training.corpus import Deployment, Family, scaled_in_order
from jax_model.training.predictors import Predictor, predictor_of, simulator_with
from jax_model.training.samples import Sample, paced_samples, saturated_samples, without_levers
from jax_model.training.validation import TooFewQueries, train
from jax_model.weights import Weights
from jax_model.workload import Layout

Criterion = Callable[[Deployment], bool]
NETWORK = "network"
_UNSEEN_SHAPES = (Family.FILTERS, Family.JOINS)
_LOW_PARALLELISM = 8


class _HeldOutTest(NamedTuple):
    """A test set. One that is `trained_on` only some deployments needs a model of its own."""

    name: str
    tests_on: Criterion
    trained_on: Criterion | None = None


def _has_low_parallelism(deployment: Deployment) -> bool:
    return max(deployment.layout.parallelism) <= _LOW_PARALLELISM


def _had_one_core(deployment: Deployment) -> bool:
    return all(point.host.cores == 1 for point in deployment.points)


def _is_enlarged(deployment: Deployment) -> bool:
    layout = deployment.layout
    return layout.bundle_size > Layout.bundle_size or layout.cache_size > Layout.cache_size


def _is_a_plain_query(deployment: Deployment) -> bool:
    return not (deployment.application or scaled_in_order(deployment.layout) or _is_enlarged(deployment))


_TESTS = (
    _HeldOutTest(
        "New queries of seen kinds", lambda d: _is_a_plain_query(d) and d.family not in _UNSEEN_SHAPES
    ),
    _HeldOutTest("Threads", lambda d: not d.application and bool(d.layout.threads)),
    _HeldOutTest("Ordered fan-out", lambda d: not d.application and bool(d.layout.fanned_out)),
    _HeldOutTest("Larger caches and bundles", lambda d: not d.application and _is_enlarged(d)),
    _HeldOutTest("Applications", lambda d: bool(d.application) and not d.sealed),
    _HeldOutTest("Sealed applications", lambda d: d.sealed),
    _HeldOutTest("Filter chains, wide joins", lambda d: d.family in _UNSEEN_SHAPES),
    _HeldOutTest(
        f"Parallelism over {_LOW_PARALLELISM}",
        lambda d: _is_a_plain_query(d) and not _has_low_parallelism(d),
        _has_low_parallelism,
    ),
    _HeldOutTest(
        "More cores than one", lambda d: _is_a_plain_query(d) and not _had_one_core(d), _had_one_core
    ),
)


class HeldOutResult(NamedTuple):
    """Each model's `answers` for one quantity in one test, on real cores or on emulated ones."""

    test: str
    quantity: str
    emulated: bool
    retrained: bool
    samples: Sequence[Sample]
    answers: dict[str, list[Estimate]]


def evaluate_held_out(
    deployments: Sequence[Deployment], weights: Weights, compare: bool
) -> Iterator[HeldOutResult]:
    """Runs the held-out tests. With `compare`, it also simulates, and trains baselines and further models."""
    seen = [each for each in deployments if not each.held_out]
    usual = _models(weights, seen if compare else None)
    for test in _TESTS:
        tested = [each for each in deployments if each.held_out and test.tests_on(each)]
        if not tested or (test.trained_on and not compare):
            continue
        try:
            models = _models(None, list(filter(test.trained_on, seen))) if test.trained_on else usual
        except TooFewQueries:
            continue
        for emulated in (False, True):
            group = [each for each in tested if each.emulated == emulated]
            for quantity, samples in {
                "throughput": saturated_samples(group),
                "latency": paced_samples(group),
            }.items():
                if samples:
                    answers = {name: predict(samples) for name, predict in models.items()}
                    yield HeldOutResult(
                        test.name, quantity, emulated, bool(test.trained_on), samples, answers
                    )


def _models(weights: Weights | None, seen: Sequence[Deployment] | None) -> dict[str, Predictor]:
    samples = saturated_samples(seen or ()), paced_samples(seen or ())
    weights = weights or train(*samples).weights
    models = {
        NETWORK: predictor_of(LearnedModel(weights)),
        "analytical": predictor_of(AnalyticalModel(weights)),
    }
    if seen is not None:
        plain = without_levers(samples[0]), without_levers(samples[1])
        models |= {"simulator": simulator_with(weights, SimulatorConstants())}
        models |= {"no pilot": without_the_pilot(*plain), "boosting": gradient_boosting(*plain)}
    return models
