"""Which stored decision, if any, holds for a step."""

import hashlib
from collections.abc import Iterable, Sequence

from calibration.decisions import Decision
from costmodels import BackendCostModel
from planner.choosing.close_calls import clearly_worse
from planner.choosing.menus import Choice, Option


def identity(choice: Choice) -> str:
    """Equal for the very same problem under the same pin and the same limit on launches.

    Stored decisions are found by it, so a problem's new field stays out of `repr` at its default.
    """
    limit = [choice.most_launches] if choice.most_launches else []
    return hashlib.sha256(
        repr((choice.step.problem, choice.menu.pin, *limit)).encode()
    ).hexdigest()[:16]


def bucket_key(choice: Choice) -> str:
    """Under a pin or a limit, or with no `AutotuneKey`, a decision holds for its own problem."""
    key = choice.step.problem.autotune_key()
    own = choice.menu.pin or choice.most_launches
    return identity(choice) if key is None or own else key.to_json()


def kernels_of(options: Iterable[Option]) -> set[str]:
    """Each name ends in a checksum of the kernel's source and options."""
    return {work.kernel for option in options for work in option.work}


def recall(
    choice: Choice, rivals: Sequence[Option], stored: Sequence[Decision], model: BackendCostModel
) -> Decision | None:
    """A decision lapses when its winner or one of today's contenders is a kernel that it never
    saw, so an edited or added kernel touches only the decisions that it could change."""
    own = identity(choice)
    contenders = kernels_of([choice.chosen, *rivals])
    for decision in sorted(stored, key=lambda each: each.problem != own):
        winner = next((each for each in choice.allowed if each.name == decision.winner), None)
        if winner is None or not (contenders | kernels_of([winner])).issubset(decision.kernels):
            continue
        if decision.problem == own or (rivals and not clearly_worse(winner, choice.chosen, model)):
            return decision
    return None
