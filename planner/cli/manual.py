"""`clplan manual`."""

from pathlib import Path
from typing import Annotated

import typer

from costmodels.errors import unknown

_PACKAGE = Path(__file__).parents[1]


def manual(
    page: Annotated[str | None, typer.Argument(help="A page's name, such as operations.")] = None,
) -> None:
    """List the pages of the manual, or print one."""
    # A wheel has them inside the package, and a checkout beside it.
    folder = (_PACKAGE if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent) / "docs"
    pages = {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.md"))}
    if page is None:
        for name, text in pages.items():
            typer.echo(f"{name:<14}{text.splitlines()[0].removeprefix('# ')}")
        return
    # Also as a link gives it: docs/close-calls.md#the-rule.
    name = Path(page.partition("#")[0]).stem.lower().replace(" ", "-")
    if name not in pages:
        raise unknown("page", page, pages)
    typer.echo(pages[name], nl=False)
