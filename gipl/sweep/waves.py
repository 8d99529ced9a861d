"""The order in which to queue runs, so that none holds a GPU while it waits for a stage."""

from collections.abc import Sequence

from gipl.method.stage import Stored
from gipl.planning.plan import Plan


def to_compute(plan: Plan) -> list[Stored]:
    return [stage for stage in plan.stored if not stage.is_done(plan.store)]


def shortest_first(runs: Sequence[Plan]) -> list[Plan]:
    return sorted(runs, key=lambda plan: sum(stage.steps for stage in plan.stages))


def waves(runs: Sequence[Plan]) -> list[list[Plan]]:
    """Groups of runs, each to start when the one before has ended. No two runs of a group compute the same stage.

    A shared stage is left to the shortest run that needs it, since the others wait for all of that run.
    """
    groups: list[list[Plan]] = []
    made_in: dict[tuple[object, str], int] = {}
    for plan in shortest_first(runs):
        needs = [(plan.store, stage.key) for stage in to_compute(plan)]
        wave = max((made_in[need] + 1 for need in needs if need in made_in), default=0)
        for need in needs:
            made_in.setdefault(need, wave)
        if wave == len(groups):
            groups.append([])
        groups[wave].append(plan)
    return groups
