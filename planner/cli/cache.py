"""`clplan cache`."""

from pathlib import Path
from typing import Annotated

import typer

from costmodels import DeviceInfo
from planner.cli.options import DeviceOption, FormatOption, Output, OutputOption

app = typer.Typer(help="Show, clear and move profiles and tuning decisions.", no_args_is_help=True)

DecisionsOption = Annotated[bool, typer.Option("--decisions", help="Only the tuning decisions.")]
BinariesOption = Annotated[
    bool, typer.Option("--binaries", help="With compiled kernels. They are code: trust the file.")
]
FileArgument = Annotated[Path, typer.Argument(help="An export, in JSON.")]


@app.command()
def show(
    device: DeviceOption = "auto",
    decisions: DecisionsOption = False,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Show what is stored for each device, or with --decisions, each decision."""
    import pandas as pd

    from calibration import store
    from calibration.clearing import own_files
    from calibration.decisions import DecisionCache
    from kernels_cl.home import device_folder, home

    destination = Output(form, output)
    rows: list[tuple[object, ...]] = []
    for info in _devices(device):
        cache, profile = DecisionCache(info, needed=True), store.load_profile(info)
        if decisions:
            rows += [(info.id, each.description, each.winner) for each in cache.decisions()]
        else:
            size = sum(x.stat().st_size for x in own_files(device_folder(info)) if x.is_file())
            counts = len(profile.kernels) if profile else 0, len(cache.decisions())
            rows.append((info.id, info.name, *counts, len(cache.timings()), size))
    totals = ["name", "kernel_models", "decisions", "timings", "size_bytes"]
    columns = ["device", *(["key", "kernel"] if decisions else totals)]
    frame = pd.DataFrame(rows, columns=columns)
    destination.write(frame, frame, f"The store is {home()}.")


@app.command()
def clear(device: DeviceOption = "auto", decisions: DecisionsOption = False) -> None:
    """Delete each device's profile, binaries and decisions. Other files stay."""
    from calibration.clearing import clear_store

    for info in _devices(device):
        clear_store(info, decisions)
        typer.echo(f"Cleared {'the decisions' if decisions else 'everything'} of {info}.")


@app.command()
def export(
    file: FileArgument, device: DeviceOption = "auto", binaries: BinariesOption = False
) -> None:
    """Write profiles and decisions to a file, for other machines of this kind."""
    from calibration import exchange, files

    exported = exchange.export_store(_devices(device), file, with_binaries=binaries)
    for info, count in exported.items():
        more = f", with {count} compiled kernels" * binaries
        typer.echo(f"Exported {info}{more}.", err=files.descriptor_of(file) is not None)


@app.command("import")
def import_(
    file: FileArgument, device: DeviceOption = "auto", binaries: BinariesOption = False
) -> None:
    """Add the profiles and decisions that suit this machine from an export."""
    from calibration import exchange

    for info, count in exchange.import_store(_devices(device), file, binaries).items():
        if binaries:
            typer.echo(f"Imported {info}, with {count} compiled kernels.")
            continue
        typer.echo(f"Imported {info}. `clplan calibrate` compiles its kernels, and times nothing.")
        if count:
            typer.echo(
                f"Its {count} compiled kernels are code, and were left. --binaries takes them."
            )


def _devices(device: str) -> list[DeviceInfo]:
    from planner.choosing.places import places_here

    return [place.info for place in places_here(device)]
