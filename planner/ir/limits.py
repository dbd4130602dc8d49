"""What clplan takes at most. Each is far above real use, and is checked before the work starts."""

from costmodels import PlannerError

WORKLOAD_BYTES = 2**25
WORKLOAD_ROWS = 100_000
GRAPH_NODES = 200_000
RANK = 32
SWEEP_ROWS = 10_000


def check_nodes(count: int) -> None:
    if count > GRAPH_NODES:
        raise PlannerError(
            f"The program has over {GRAPH_NODES:,} nodes, which is clplan's limit. Plan the body "
            "of its loop, and call that plan in the loop."
        )


def check_rank(rank: int) -> None:
    if rank > RANK:
        raise PlannerError(
            f"An array has {rank} axes, and clplan's limit is {RANK}. Merge some with reshape."
        )
