"""What stands in a model's way, in a few lines however much there is."""

from dataclasses import dataclass, field

from costmodels import PlannerError

_MOST_LINES = 12
_NAME_LENGTH, _REASON_LENGTH, _REST_LENGTH = 60, 200, 400


class RefusedError(PlannerError):
    """`needed` are the inputs whose values would have to be known while planning."""

    def __init__(self, message: str, needed: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.needed = needed


@dataclass(frozen=True)
class Obstacle:
    """The nodes of one operator, or the inputs or the weights that have one fault."""

    operator: str
    kind: str
    why: str
    """Of the first of them."""
    names: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        count, example = len(self.names), _cut(self.names[0], _NAME_LENGTH)
        parts = f"1 {self.kind}:" if count == 1 else f"{count} {self.kind}s, such as"
        subject = f"{_cut(self.operator, _NAME_LENGTH)}: " if self.operator else ""
        return f"{subject}{_cut(self.why, _REASON_LENGTH)} ({parts} {example})"


def refusal(model: object, obstacles: list[Obstacle], needed: frozenset[str]) -> RefusedError:
    lines, rest = list(map(str, obstacles[:_MOST_LINES])), obstacles[_MOST_LINES:]
    if rest:
        listed = ", ".join(f"{each.operator or each.why} ({len(each.names)})" for each in rest)
        lines.append(f"and {len(rest)} more: {_cut(listed, _REST_LENGTH)}")
    return RefusedError(
        "\n- ".join([f"{model} can't be planned:", *lines]) + "\n`clplan manual onnx` lists what "
        "can. Export the model without these parts, or split it around them.",
        needed,
    )


def _cut(text: str, length: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length - 3]}..."
