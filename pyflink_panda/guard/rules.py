"""Every rule. Of two limits on one operator, the plan gives the earlier one's reason."""

from pyflink_panda.guard import functions, order, structure
from pyflink_panda.guard.limits import Facts, Limit, Rule, classes_of

RULES: tuple[Rule, ...] = (
    structure.non_parallel_operators,
    structure.users_own_pins,
    structure.sources,
    structure.sinks,
    structure.unmodelled_operators,
    structure.broadcasts_and_custom_routes,
    functions.state_outside_flink,
    functions.variables_shared_with_the_script,
    functions.failures_in_the_pilot,
    functions.modules_that_act_on_import,
    order.watermarks,
    order.order_into_sensitive_operators,
    order.order_into_sinks,
    functions.guessed_costs,
    functions.records_that_encoding_would_change,
    structure.hinted_caps,
    structure.key_counts,
    structure.key_groups,
    structure.forward_edges,
    structure.helpers,
)


def limits_of(facts: Facts) -> list[Limit]:
    limits = list(dict.fromkeys(limit for rule in RULES for limit in rule(facts)))
    classes = classes_of(facts.graph, limits)
    freedom = {
        member: (tied.least, tied.most)
        for tied in classes
        for member in tied.members
        if tied.least != tied.most
    }
    alike = [
        tie
        for tie in functions.typed_fusions(facts)
        if freedom.get(tie.operator, ()) == freedom.get(tie.other)
    ]
    return list(dict.fromkeys([*limits, *alike]))
