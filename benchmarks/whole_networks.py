"""Exported networks: eight against onnxruntime on the CPU, and six against PyTorch on a GPU."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks import architectures, model_peers
from benchmarks.contest import contest, speed_line
from benchmarks.layer_peers import keep_freed_memory, versions
from calibration.accuracy import relative_error
from planner.reporting.text import as_text

_CPU = {
    **dict.fromkeys(("resnet50", "googlenet", "regnet_y_800mf", "vit_b_32"), (1,)),
    **dict.fromkeys(("mobilenet_v2", "efficientnet_b0"), (1,)),
    **dict.fromkeys(("Bert", "Llama"), (1, 128)),
}
_GPU = {
    "resnet50": (32,),
    "convnext_tiny": (16,),
    "vit_b_16": (16,),
    "Bert": (8, 512),
    "GPT2": (1, 1024),
    "Llama": (1, 2048),
}
_TURNS = 5


def main(
    device: str = "auto",
    dtype: str = "float32",
    name: Annotated[list[str] | None, typer.Option(help="Only these networks.")] = None,
    models: Annotated[Path | None, typer.Option(help="A folder that keeps the exports.")] = None,
    compiled: Annotated[bool, typer.Option(help="On a GPU, also time torch.compile.")] = True,
) -> None:
    keep_freed_memory()
    info = pl.calibrate(device, dtype=dtype, progress=False).info()
    print(info, info.driver, "|", versions())
    sizes, rows = _CPU if info.kind == "cpu" else _GPU, []
    with tempfile.TemporaryDirectory() as folder:
        for each in name or sizes:
            size = sizes.get(each, (1,))
            path = architectures.exported(each, models or Path(folder), size, dtype)
            plan = pl.from_onnx(path, device=info.id)
            if info.kind == "cpu":
                entrants, notes = _on_cpu(plan, path)
            else:
                entrants, notes = _on_gpu(plan, *architectures.network(each, size, dtype), compiled)
            times = pd.DataFrame(contest(entrants) for _ in range(_TURNS)).min()
            speeds = {f"× {x}": times[f"{x}_s"] / times["ours_s"] for x, *_ in entrants[1:]}
            row = {"network": each, "steps": len(plan.explain()), "ours_s": times["ours_s"]}
            rows.append(row | {key: round(x, 2) for key, x in (speeds | notes).items()})
            print(rows[-1], flush=True)
    frame = pd.DataFrame(rows)
    print(as_text(frame), *(speed_line(x[2:], frame[x]) for x in frame if "×" in x), sep="\n")


def _on_cpu(plan: pl.Plan, path: Path) -> tuple[list[Any], dict[str, float]]:
    """Calls take and return NumPy arrays."""
    (made_up,), rng = plan._signature.made_up(), np.random.default_rng(0)
    x = rng.integers(1000, size=made_up.shape) if made_up.ndim == 2 else made_up
    theirs = model_peers.onnxruntime_run(path, {plan.input_names[0]: x})
    if not (difference := relative_error(plan(x), theirs())) < 1e-4:
        sys.exit(f"{path.stem} differs from onnxruntime's result by {difference:.1e}.")
    return [("ours", [lambda: plan(x)], 0.0), *model_peers.on_cpu(theirs)], {}


def _on_gpu(
    plan: pl.Plan, module: Any, example: Any, compiled: bool
) -> tuple[list[Any], dict[str, float]]:
    """Arrays are on the device. Both errors are against PyTorch's float64."""
    (made_up,) = plan._signature.made_up()
    x = example.double().numpy().astype(made_up.dtype)
    peers, theirs = model_peers.on_gpu(architectures.unmasked(module), {"x": x}, compiled)
    wide = example.double() if example.is_floating_point() else example
    exact = module.cuda().double()(wide.cuda()).cpu().numpy()
    given = plan.put(x)
    out = plan(given)
    ratio = relative_error(out.get(), exact) / relative_error(theirs, exact)
    ours = "ours", [lambda: (plan(given, out=out), plan.finish())], 0.0
    return [ours, *peers], {"error over PyTorch's": ratio}


if __name__ == "__main__":
    typer.run(main)
