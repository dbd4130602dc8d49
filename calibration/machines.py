"""Machines that aren't here: bundled profiles, exports and data sheets. None needs OpenCL."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from calibration import files
from calibration.verdicts import Verdicts
from costmodels import BackendCostModel, PlannerError
from costmodels.calibrated import CalibratedCostModel
from costmodels.errors import unknown
from costmodels.profile import Profile
from costmodels.sheet import Sheet, SheetCostModel
from costmodels.stored import DamagedError, parsed
from kernels_cl.host import HOST

BUNDLED = Path(__file__).with_name("profiles")
_MOST_BYTES = 2**28


class ExportedCostModel(CalibratedCostModel):
    """With the kernels that have failed a check on its machine."""

    def __init__(self, profile: Profile, verdicts: Verdicts) -> None:
        super().__init__(profile)
        self.verdicts = verdicts


@cache
def bundled() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in BUNDLED.glob("*.json")))


def is_local(name: str) -> bool:
    """Whether it has the form of this machine's names, which no file can take over."""
    return re.fullmatch(r"(auto|host|cpu|gpu|accelerator|simulator)(:\d+)?", name) is not None


def names_a_machine(name: str) -> bool:
    """Whether it is meant as a bundled profile or a file."""
    if is_local(name):
        return False
    source = _split(name)[0].lower()
    return os.sep in source or source.endswith((".json", ".toml")) or os.path.isfile(path_of(name))


def path_of(name: str) -> Path:
    source, _ = _split(name)
    is_bundled = source.lower() in bundled()
    return BUNDLED / f"{source.lower()}.json" if is_bundled else files.expanded(source)


def models_of(name: str) -> list[BackendCostModel]:
    """Of a bundled profile or a file, or with `:DEVICE` after that, of its devices of that id or
    kind. Each one's id is a name that gives it again."""
    source, wanted = _split(name)
    path = path_of(name)
    models = _read(path, f"./{source}" if is_local(source) else source, files.stamp(path))
    found = [
        model
        for own_id, model in models.items()
        if (wanted in (own_id, model.info().kind) if wanted else own_id != HOST or len(models) == 1)
    ]
    if not found:
        raise unknown(f"device of {source}", wanted, models)
    return found


def _split(name: str) -> tuple[str, str]:
    """A path may have colons too, so what exists decides."""
    cuts = [(name, ""), *((name[:n], name[n + 1 :]) for n, x in enumerate(name) if x == ":")]
    known = (x for x in cuts if x[0].lower() in bundled() or os.path.isfile(files.expanded(x[0])))
    return next(known, next((x for x in cuts if x[0].lower().endswith(".json")), cuts[0]))


@lru_cache(16)
def _read(path: Path, name: str, stamp: tuple[int, ...] | None) -> Mapping[str, BackendCostModel]:
    """By the id that each has on its own machine."""
    if stamp and (stamp[-1] > _MOST_BYTES or not path.is_file()):
        raise PlannerError(
            f"{name} isn't a file of under {_MOST_BYTES >> 20} MiB, as an export is."
        )
    text = files.text_of(files.read(path)) or ""
    try:
        data = files.from_json(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        if "format" not in data:
            return {name: SheetCostModel(parsed(data, Sheet), name)}
        return _exported(files.content_of("export", data, name), name)
    except (DamagedError, tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        keys = ", ".join(Sheet.__struct_fields__[:5])
        raise PlannerError(
            f"{name} is neither a whole export nor a data sheet: {error}. Make an export with "
            f"`clplan cache export`. A data sheet has a plain number for each of {keys} and "
            "link_bw, as `clplan manual machines` shows."
        ) from error


def _exported(content: Any, name: str) -> dict[str, BackendCostModel]:
    entries = [x for x in parsed(content, dict[str, dict[str, Any]]).values() if x.get("profile")]
    if not entries:
        raise PlannerError(
            f"{name} holds no profile. Run `clplan calibrate` on its machine, and export again."
        )
    models: dict[str, BackendCostModel] = {}
    for entry in entries:
        profile, verdicts = Profile.from_json(entry["profile"]), entry.get("checks") or {}
        own_id = profile.device.id
        device = replace(profile.device, id=f"{name}:{own_id}" if entries[1:] else name)
        models[own_id] = ExportedCostModel(
            replace(profile, device=device), parsed(verdicts, Verdicts)
        )
    return models
