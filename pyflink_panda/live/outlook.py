"""What the learnt costs say of a running job: where its latency goes, and what other slots would bring."""

from dataclasses import replace
from typing import NamedTuple

from jax_model.prediction import CostModel
from pyflink_panda.cluster.values import Cluster
from pyflink_panda.live.learning import Learnt
from pyflink_panda.live.manifest import Manifest
from pyflink_panda.live.replanning import redeployed
from pyflink_panda.solve.answers import Outcome, Questions
from pyflink_panda.solve.goal import Goal
from pyflink_panda.solve.search import answers_to
from pyflink_panda.solve.what_ifs import doublings_up_to, rising


class Outlook(NamedTuple):
    """The `curve` has the fastest redeployments. `stages` are by the id of the user's operator."""

    as_it_runs: Outcome
    curve: list[Outcome]
    stages: dict[str, list[int]]


def outlook_of(manifest: Manifest, learnt: Learnt, cluster: Cluster, model: CostModel) -> Outlook | None:
    if not learnt.is_timed:
        return None
    aimless = Goal(utilization=manifest.utilization)
    curve = [
        replace(redeployed(manifest, learnt, cluster, slots, learnt.rate), goal=aimless)
        for slots in doublings_up_to(cluster.free_slots)
    ]
    running = replace(curve[-1], workload=learnt.workload, goal=replace(aimless, rate=learnt.rate))
    answers = answers_to(Questions(running, others=tuple(curve)), model, chosen=learnt.layout)
    stages: dict[str, list[int]] = {}
    for at, entry in enumerate(manifest.entries):
        stages.setdefault(entry.owner, []).append(at)
    return Outlook(answers[running], [answers[each] for each in rising(curve, answers)], stages)
