"""The cells of one row of a workload file, as checked values."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NoReturn

from costmodels import PlannerError

_FLAGS = {"0": False, "false": False, "1": True, "true": True}


@dataclass(frozen=True)
class Cells:
    place: str
    """The file and the line, for errors."""
    values: Mapping[str, str]
    """By column, without those that are blank."""

    def size(self, column: str, default: int | None = None, least: int = 1) -> int:
        if column not in self.values and default is not None:
            return default
        text = self.values.get(column, "")
        if not (text.isdecimal() and len(text) < 19 and int(text) >= least):
            self.refuse(column, f"a whole number of {least} or more")
        return int(text)

    def pair(self, prefix: str, default: int | None = None, least: int = 1) -> tuple[int, int]:
        return self.size(f"{prefix}_h", default, least), self.size(f"{prefix}_w", default, least)

    def flag(self, column: str) -> bool:
        text = self.values.get(column, "0").lower()
        if text not in _FLAGS:
            self.refuse(column, "0 or 1")
        return _FLAGS[text]

    def one_of(self, column: str, names: Collection[str]) -> str:
        """The first name is the default."""
        text = self.values.get(column, next(iter(names)))
        if text not in names:
            self.refuse(column, f"one of {', '.join(names)}")
        return text

    def refuse(self, column: str, expected: str) -> NoReturn:
        found = self.values.get(column, "")
        raise PlannerError(f"{self.place}, column {column}: {found!r} isn't {expected}.")
