"""Where a layout puts each stage: in which chain, on which thread, in which Python worker."""

from dataclasses import dataclass

from jax_model.skew import busiest_reader_share, busiest_share
from jax_model.workload import Layout, Partitioning, Workers, Workload


@dataclass(frozen=True)
class Placement:
    """`chained` and `fused` have an entry for each link; the other tuples, for each stage.

    Stages with equal `threads` are fused. Stages with equal `workers` share a GIL; a JVM stage has None.
    Both are named by their first stage. `shares` is the busiest subtask's share of the stage's input.
    A stage `enters` Python if it decodes its input, and `exits` if it encodes its output.
    """

    chained: tuple[bool, ...]
    fused: tuple[bool, ...]
    threads: tuple[int, ...]
    workers: tuple[int | None, ...]
    shares: tuple[float, ...]
    enters: tuple[bool, ...]
    exits: tuple[bool, ...]
    processes: int


def place(workload: Workload, layout: Layout) -> Placement:
    stages, widths = workload.stages, layout.parallelism
    aligned = [
        widths[link.upstream] == widths[link.downstream]
        and layout.groups[link.upstream] == layout.groups[link.downstream]
        for link in workload.links
    ]
    chained = tuple(same and link.chainable for same, link in zip(aligned, workload.links, strict=True))
    fused = tuple(same and link.fusable for same, link in zip(aligned, workload.links, strict=True))

    threads = list(range(len(stages)))
    shares = [
        busiest_share(s.keys, p) if s.keys else busiest_reader_share(s.splits, p)
        for s, p in zip(stages, widths, strict=True)
    ]
    exits = [stage.python for stage in stages]
    for link, is_fused in sorted(
        zip(workload.links, fused, strict=True), key=lambda pair: pair[0].downstream
    ):
        up, down = link.upstream, link.downstream
        if is_fused:
            threads[down], exits[up] = threads[up], False
        if link.partitioning.between(widths[up], widths[down]) is Partitioning.FORWARD:
            shares[down] = max(shares[down], shares[up])

    # Subtasks fill a group's slots from the first on, so one slot holds a subtask of every stage.
    sharing = {
        Workers.LOOPBACK: [""] * len(stages),
        Workers.PER_SLOT: list(layout.groups),
        Workers.PER_OPERATOR: [str(thread) for thread in threads],
    }
    python = [at for at, stage in enumerate(stages) if stage.python]
    first = {sharing[layout.workers][at]: at for at in reversed(python)}
    # In loopback mode too, Flink starts a process for each slot, which then only waits.
    hosts = sharing[Workers.PER_SLOT if layout.workers is Workers.LOOPBACK else layout.workers]
    return Placement(
        chained=chained,
        fused=fused,
        threads=tuple(threads),
        workers=tuple(
            first[sharing[layout.workers][at]] if s.python else None for at, s in enumerate(stages)
        ),
        shares=tuple(shares),
        enters=tuple(stage.python and threads[at] == at for at, stage in enumerate(stages)),
        exits=tuple(exits),
        processes=sum(
            max(widths[at] for at in python if hosts[at] == h) for h in {hosts[at] for at in python}
        ),
    )
