"""Finds out which cluster a job is to be planned for."""

from pyflink_panda.cluster.values import Cluster
from pyflink_panda.errors import Declined
from pyflink_panda.explain.lines import say
from pyflink_panda.flink.capture import Captured
from pyflink_panda.options.table import Options


def cluster_for(captured: Captured, options: Options) -> Cluster | None:
    """None stands for this machine."""
    configuration = captured.configuration
    if configuration.get("execution.target") == "embedded":
        raise Declined(
            "application mode runs the script again on a failover, and must get the same plan; "
            "save one with --panda-dry-run --panda-save FILE, and give it with --panda-apply FILE"
        )
    if configuration.is_local and not (options.cluster and options.dry_run):
        if options.cluster:
            say("the job runs on this machine, and is planned for it; only a dry run plans for `cluster`")
        return None
    if isinstance(options.cluster, Cluster):
        return options.cluster
    from pyflink_panda.flink.destination import endpoint_at, endpoint_of
    from pyflink_panda.flink.rest.task_managers import read_cluster  # Too slow for a local job.

    endpoint = endpoint_at(options.cluster, configuration) if options.cluster else endpoint_of(configuration)
    cluster = read_cluster(endpoint)
    if not cluster.free_slots:
        raise Declined(f"{endpoint} has no free slot; describe what it will have with --panda-cluster FILE")
    return cluster
