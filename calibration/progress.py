"""Progress bars on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


def progress_bars(shown: bool = True) -> Progress:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # Redrawing takes a core from what is being timed, so it is rare.
    return Progress(
        *columns,
        console=Console(stderr=True),
        disable=not shown,
        refresh_per_second=1,
        redirect_stdout=False,
    )
