"""What open sizes cost: a size never seen, a size met again, a growing cache, and memory.

It needs PyTorch, onnxruntime and psutil. The decoder needs transformers and onnxscript.
"""

import gc
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import psutil
import typer

import planner as pl
from benchmarks.contest import best_of_passes
from calibration.accuracy import relative_error
from planner.common.units import format_bytes, format_seconds

_PARTS = ("new", "sentences", "again", "tokens", "growth")
_SENTENCES, _LENGTHS, _TOKENS = 500, range(5, 85), 200
_PROMPT = [464, 3290, 318, 257]
_DECODER = "distilbert/distilgpt2"

Arrays = Sequence[np.ndarray]


def main(
    device: str = "auto",
    minilm: Annotated[Path | None, typer.Option(help="Xenova/all-MiniLM-L6-v2's file.")] = None,
    decoder: Annotated[Path | None, typer.Option(help="Where distilgpt2 is exported to.")] = None,
    part: Annotated[list[str] | None, typer.Option(help=f"Only: {', '.join(_PARTS)}.")] = None,
) -> None:
    info, parts = pl.calibrate(device, dtype="float32", progress=False).info(), part or _PARTS
    if minilm is None:
        from huggingface_hub import hf_hub_download

        minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if parts == ["growth"]:
        return _growth(minilm, info.id)
    from benchmarks import model_peers

    print(info, info.driver)
    rng, on_cpu = np.random.default_rng(0), info.kind == "cpu"
    with tempfile.TemporaryDirectory() as folder:
        model_peers.resnet50(resnet := Path(folder, "resnet50.onnx"))
        if "new" in parts:
            _new_sizes("MiniLM", minilm, info.id, _sentence, rng.permutation(_LENGTHS))
            _new_sizes("ResNet-50", resnet, info.id, _images, rng.permutation(range(1, 17)))
        if "sentences" in parts and on_cpu:
            _sentences(minilm, info.id, rng)
        if "again" in parts:
            _again("MiniLM", minilm, info.id, [_sentence(n) for n in (13, 37, 100)])
            _again("ResNet-50", resnet, info.id, [_images(n) for n in (1, 3 if on_cpu else 27)])
        if "tokens" in parts:
            _tokens(_exported(decoder or Path(folder, "decoder.onnx"), on_cpu), info.id)
    if "growth" in parts and on_cpu:
        command = ["-m", __spec__.name, "--device", info.id, "--minilm", minilm, "--part", "growth"]
        subprocess.run([sys.executable, *map(str, command)], check=True)
    return None


def _sentence(length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(1000, 30_000, (1, length))
    return ids, np.ones_like(ids), np.zeros_like(ids)


def _images(batch: int) -> Arrays:
    return [np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)]


def _resident() -> int:
    gc.collect()
    return int(psutil.Process().memory_info().rss)


def _seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def _new_sizes(
    name: str, path: Path, device: str, make: Callable[[int], Arrays], sizes: Any
) -> None:
    """The call on device arrays returns once all is enqueued, so the device's own time and its
    noise stay out of the difference. The whole call's is given too."""
    plan = pl.from_onnx(path, device=device)
    first, *others = ([plan.put(x) for x in make(int(n))] for n in sizes)
    first_s = _seconds(lambda: (plan(*first), plan.finish()))
    added, resident = [], [_resident()]
    for arrays in others:
        times = np.array(
            [(_seconds(lambda x=arrays: plan(*x)), _seconds(plan.finish)) for _ in range(3)]
        )
        whole = times.sum(1)
        added.append((times[0, 0] - times[1:, 0].mean(), whole[0] - whole[1:].mean()))
        resident.append(_resident())
    (host_s, whole_s), worst_s = np.median(added, 0), np.max(added, 0)[0]
    print(
        f"{name}, {len(others)} sizes never seen: each adds {1e3 * host_s:.2f} ms before it is "
        f"enqueued, {1e3 * whole_s:.2f} ms in all and {np.median(np.diff(resident)) / 1024:.0f} "
        f"KiB (medians). The worst adds {format_seconds(worst_s)}, and the first call took "
        f"{format_seconds(first_s)}."
    )


def _sentences(path: Path, device: str, rng: np.random.Generator) -> None:
    """Each runtime has its turn with a tenth of them, since the host's speed changes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = psutil.cpu_count()
    session, plan = onnxruntime.InferenceSession(path, options), pl.from_onnx(path, device=device)

    def theirs(*arrays: np.ndarray) -> Any:
        return session.run(None, dict(zip(plan.input_names, arrays, strict=True)))[0]

    first, *others = map(_sentence, rng.choice(_LENGTHS, _SENTENCES + 1).tolist())
    plan(*first), theirs(*first)
    total_s = {plan: 0.0, theirs: 0.0}
    for start in range(0, _SENTENCES, _SENTENCES // 10):
        for run in total_s:
            turn = others[start : start + _SENTENCES // 10]
            total_s[run] += sum(_seconds(lambda x=x, run=run: run(*x)) for x in turn)
            time.sleep(0.3)  # onnxruntime's threads spin on.
    if not max(relative_error(plan(*x), theirs(*x).astype(float)) for x in others[:20]) < 1e-4:
        sys.exit("MiniLM's results differ from onnxruntime's.")
    print(
        f"{_SENTENCES} sentences of {len(_LENGTHS)} lengths: {format_seconds(total_s[plan])}, "
        f"which is {total_s[theirs] / total_s[plan]:.2f} × onnxruntime's speed."
    )


def _again(name: str, path: Path, device: str, calls: Sequence[Arrays]) -> None:
    plan, groups = pl.from_onnx(path, device=device), []
    for arrays in calls:
        shapes = {each: x.shape for each, x in zip(plan.input_names, arrays, strict=True)}
        given, plans = (
            list(map(plan.put, arrays)),
            (plan, pl.from_onnx(path, shapes, device=device)),
        )
        groups.append([lambda each=each, x=given: (each(*x), each.finish()) for each in plans])
    for arrays, (ours_s, fixed_s) in zip(calls, best_of_passes(groups), strict=True):
        speed = f"{fixed_s / ours_s:.3f} × a fixed plan's speed"
        print(f"{name} at {arrays[0].shape}, met again: {format_seconds(ours_s)}, {speed}.")


def _exported(path: Path, pretrained: bool) -> Path:
    """With its cache as inputs and outputs. Its speed doesn't depend on its weights."""
    if path.exists():
        return path
    import torch
    import transformers

    model = (
        transformers.AutoModelForCausalLM.from_pretrained(_DECODER)
        if pretrained
        else transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    )

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(input_ids=ids, past_key_values=cache, use_cache=True).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    ends = [f"{layer}.{each}" for layer in range(6) for each in ("key", "value")]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Step().eval(),
            (torch.ones(1, 3, dtype=torch.long), *(torch.zeros(1, 12, 5, 64) for _ in ends)),
            path,
            input_names=["input_ids", *(f"past_key_values.{end}" for end in ends)],
            output_names=["logits", *(f"present.{end}" for end in ends)],
            dynamic_shapes=({1: "length"}, tuple({2: "past"} for _ in ends)),
            external_data=False,
            verbose=False,
        )
    return path


def _tokens(path: Path, device: str) -> None:
    """The fixed plans get their cache on the device. Each stands for the lengths around it, and
    takes turns with the tokens there."""
    import onnxruntime

    plan, stretch = pl.from_onnx(path, carry="auto", device=device), _TOKENS // 5
    fixed = []
    for past in range(len(_PROMPT) + stretch // 2, _TOKENS, stretch):
        each = pl.from_onnx(path, {"length": 1, "past": past}, device=device)
        cache = [each.put(np.zeros((1, 12, past, 64), np.float32)) for _ in each.input_names[1:]]
        fixed.append(lambda ids, each=each, cache=cache: each(ids, *cache)[0].get())
        fixed[-1](np.array([_PROMPT[:1]]))
    for _ in range(2):  # The first tokens load the kernels and pack the weights.
        plan.reset()
        tokens = [plan(np.array([_PROMPT]))[0, -1].argmax()]
        plan(np.array([tokens]))
    plan.reset()
    plan(np.array([_PROMPT]))
    ours_s, fixed_s = [], []
    for count in range(_TOKENS):
        started, ids = time.perf_counter(), np.array([tokens[-1:]])
        logits = plan(ids)
        ours_s.append(time.perf_counter() - started)
        fixed_s.append(_seconds(lambda count=count, ids=ids: fixed[count // stretch](ids)))
        tokens.append(logits[0, -1].argmax())

    session, theirs = onnxruntime.InferenceSession(path), []
    names, given = [x.name for x in session.get_inputs()], [np.array([_PROMPT])]
    given += [np.zeros((1, 12, 0, 64), np.float32)] * (len(names) - 1)
    while len(theirs) < len(tokens):
        logits, *cache = session.run(None, dict(zip(names, given, strict=True)))
        theirs.append(logits[0, -1].argmax())
        given = [np.array([theirs[-1:]]), *cache]
    if tokens != theirs:
        sys.exit("The tokens differ from onnxruntime's.")
    print(
        f"{_TOKENS} tokens, equal to onnxruntime's: {format_seconds(np.mean(ours_s))} each, "
        f"{sum(fixed_s) / sum(ours_s):.3f} × a fixed plan's speed; the median token "
        f"{np.median(np.divide(fixed_s, ours_s)):.3f} ×."
    )


def _growth(path: Path, device: str) -> None:
    import onnx  # noqa: F401

    pl.plan(np.exp, x := np.ones(9, np.float32), device=device)(x)
    before, plan = _resident(), pl.from_onnx(path, device=device)
    for length in [*np.random.default_rng(0).permutation(_LENGTHS).tolist()] * 2:
        plan(*_sentence(length))
    grown = _resident() - before
    print(
        f"MiniLM at {len(_LENGTHS)} lengths grows the process by {format_bytes(grown)}, which is "
        f"{grown / path.stat().st_size:.2f} × its weights."
    )


if __name__ == "__main__":
    typer.run(main)
