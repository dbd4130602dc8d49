"""The cells of one row of a workload file, as checked values."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, NoReturn

from costmodels import PlannerError
from planner.workloads.columns import plain

_FLAGS = {
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
}
_NUMBER = re.compile(r"\+?([0-9]{1,18})(?:[.,]([0-9]{1,18}))?(?:e\+?([0-9]{1,2}))?")
_GROUPED = re.compile(r"[0-9]{1,3}(?:(?:[\s'_][0-9]{3})+|(?:,[0-9]{3}){2,}|(?:\.[0-9]{3}){2,})")
_EITHER = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


class Cell(NamedTuple):
    heading: str
    text: str


@dataclass(frozen=True)
class Cells:
    place: str
    """The file and the line, for errors."""
    values: Mapping[str, Sequence[Cell]]
    """What the columns of each plain name hold, without blanks."""

    def has(self, column: str) -> bool:
        return plain(column) in self.values

    def text(self, column: str, default: str = "") -> str:
        first, *others = self.values.get(plain(column), [Cell(column, default)])
        for other in (each for each in others if each.text != first.text):
            raise PlannerError(
                f"{self.place}, column {column}: two columns have this name or stand for it, "
                f"{first.heading} with {first.text!r} and {other.heading} with {other.text!r}. "
                "Rename one."
            )
        return first.text

    def size(self, column: str, default: int | None = None, least: int = 1) -> int:
        if not self.has(column) and default is not None:
            return default
        number = self._whole(column)
        if number is None or not least <= number < 2**63:
            self.refuse(column, f"a whole number of {least} or more")
        return number

    def pair(self, prefix: str, default: int | None = None, least: int = 1) -> tuple[int, int]:
        return self.size(f"{prefix}_h", default, least), self.size(f"{prefix}_w", default, least)

    def flag(self, column: str) -> bool:
        number = self._whole(column)
        text = self.text(column, "0").lower() if number is None else str(number)
        if text not in _FLAGS:
            self.refuse(column, "0 or 1, true or false, or yes or no")
        return _FLAGS[text]

    def one_of(self, column: str, names: Collection[str]) -> str:
        """The first name is the default."""
        text, known = plain(self.text(column, next(iter(names)))), {plain(x): x for x in names}
        if text not in known:
            self.refuse(column, f"one of {', '.join(names)}")
        return known[text]

    def refuse(self, column: str, expected: str) -> NoReturn:
        heading, text = self.values.get(plain(column), [Cell(column, "")])[0]
        raise PlannerError(f"{self.place}, column {heading}: {text!r} isn't {expected}.")

    def _whole(self, column: str) -> int | None:
        text = self.text(column).lower()
        if _EITHER.fullmatch(text):
            self.refuse(
                column, "clear: its mark may be for decimals or for thousands. Leave it out"
            )
        match = _NUMBER.fullmatch(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text)
        if match is None:
            return None
        whole, decimals, exponent = match.groups("")
        if 0 < len(decimals) < int(exponent or 0):
            self.refuse(column, "exact: a spreadsheet may have rounded it. Write all its digits")
        number = Decimal(f"{whole}.{decimals}e{exponent or 0}")
        return int(number) if number == int(number) else None
