"""ONNX models: speed beside PyTorch or onnxruntime, predictions, start-up and memory.

It needs PyTorch and onnxruntime, and huggingface_hub unless it is given MiniLM's file.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import planner as pl
from benchmarks import light, model_peers
from benchmarks.contest import best_of_passes, contest, empty_tuning_cache
from benchmarks.layer_peers import keep_freed_memory, versions
from calibration.accuracy import relative_error
from calibration.timing import Run
from planner.reporting.text import as_text

_TOKENS = 128
_TURNS = 5
_TOLERANCE = 1e-4
_PARTS = ("speed", "predictions", "start")


def main(
    device: str = "auto",
    minilm: Annotated[Path | None, typer.Option(help="Xenova/all-MiniLM-L6-v2's file.")] = None,
    part: Annotated[list[str] | None, typer.Option(help=f"Only: {', '.join(_PARTS)}.")] = None,
    profiles: Annotated[Path | None, typer.Option(help="A folder for the steps' times.")] = None,
) -> None:
    import onnxruntime

    if profiles is not None:
        profiles.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    info = pl.calibrate(device, dtype="float32").info()
    print(info, info.driver, "|", versions(), "| onnxruntime", onnxruntime.__version__)
    if minilm is None:
        from huggingface_hub import hf_hub_download

        minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    bench = _Bench(info.id, info.kind == "cpu", profiles)
    with tempfile.TemporaryDirectory() as folder:
        resnet = Path(folder, "resnet50.onnx")
        module = model_peers.resnet50(resnet)
        if "start" in (part or _PARTS):
            for path, shape in ((resnet, "3,224,224"), (minilm, _TOKENS)):
                with empty_tuning_cache():
                    command = ["-m", "benchmarks.first_result", path, shape, info.id, time.time()]
                    subprocess.run([sys.executable, *map(str, command)], check=True)
        if "speed" in (part or _PARTS):
            images, sentences = ((1, 4), (1, 8)) if bench.on_cpu else ((1, 32), (1, 32))
            encoder = model_peers.MiniLM(minilm)
            rows = [bench.speed(f"ResNet-50 {n}", resnet, module, _images(n)) for n in images]
            rows += [bench.speed(f"MiniLM {n}", minilm, encoder, _tokens(n)) for n in sentences]
            print(_text(pd.DataFrame(rows)))
    if "predictions" in (part or _PARTS):
        checked = [bench.checked(name, light.network(name), None) for name in light.NAMES]
        _, runs, rows = zip(*checked, bench.checked("MiniLM", minilm, _tokens(1)), strict=True)
        frame = pd.DataFrame(rows).assign(measured_s=np.ravel(best_of_passes([[x] for x in runs])))
        frame["error"] = frame["predicted_s"] / frame["measured_s"] - 1
        errors = frame["error"].abs()
        print(_text(frame))
        print(f"Median error {errors.median():.1%}; {(errors <= 0.1).sum()} of 10 within 10%.")


def _text(frame: pd.DataFrame) -> str:
    return as_text(frame.round({name: 2 for name in frame if not name.endswith(("_s", "error"))}))


def _images(batch: int) -> dict[str, np.ndarray]:
    return {"input": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def _tokens(batch: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30_000, (batch, _TOKENS))
    mask = (np.arange(_TOKENS) < _TOKENS - np.arange(1, batch + 1)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


class _Bench:
    def __init__(self, device: str, on_cpu: bool, profiles: Path | None) -> None:
        self._device, self.on_cpu, self._profiles = device, on_cpu, profiles

    def speed(self, name: str, path: Path, module: Any, arrays: dict[str, Any]) -> dict[str, Any]:
        """On a CPU, arrays are NumPy's for both. On a GPU, they are on the device for both."""
        plan, run, row = self.checked(name, path, arrays)
        if self.on_cpu:
            run, peers = (
                lambda: plan(**arrays),
                model_peers.on_cpu(model_peers.onnxruntime_run(path, arrays)),
            )
        else:
            peers, theirs = model_peers.on_gpu(module, arrays)
            if not relative_error(plan(**arrays), theirs.astype(float)) < _TOLERANCE:
                sys.exit(f"PyTorch's {name} isn't the same model.")
        turns = pd.DataFrame(contest([("ours", [run], 0.0), *peers]) for _ in range(_TURNS)).min()
        speeds = {f"× {peer}": turns[f"{peer}_s"] / turns["ours_s"] for peer, *_ in peers}
        return row | dict(turns) | speeds

    def checked(
        self, name: str, model: Any, arrays: dict[str, Any] | None
    ) -> tuple[pl.Plan, Run, dict[str, Any]]:
        """The plan, a call with its arrays on the device, and the columns that need no timing."""
        arrays = arrays or {model.graph.input[0].name: _images(1)["input"]}
        plan = pl.from_onnx(model, {n: x.shape for n, x in arrays.items()}, device=self._device)
        source = model if isinstance(model, Path) else model.SerializeToString()
        expected = model_peers.onnxruntime_run(source, arrays)().astype(float)
        if not (difference := relative_error(plan(**arrays), expected)) < _TOLERANCE:
            sys.exit(f"{name} differs from onnxruntime's result by {difference:.1e}:\n{plan}")
        if self._profiles is not None:
            plan.profile(**arrays).to_csv(self._profiles / f"{name}.csv", index=False)
        given = [plan.put(arrays[each]) for each in plan.input_names]
        weights_bytes = source.stat().st_size if isinstance(source, Path) else len(source)
        row = {
            "model": name,
            "steps": len(table := plan.explain()),
            "queues": table["queue"].nunique(),
            "difference": f"{difference:.0e}",
            "peak over weights": plan.peak_bytes / weights_bytes,
            "predicted_s": plan.predicted_s,
        }
        return plan, lambda: (plan(*given), plan.finish()), row


if __name__ == "__main__":
    typer.run(main)
