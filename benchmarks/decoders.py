"""Generating text at batch 1, after a prompt of 128 tokens, and quantised MiniLM.

On the CPU the peer is onnxruntime, and on a GPU PyTorch. The weights of the decoders are random.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import pandas as pd
import typer

import planner as pl
from benchmarks import decoder_peers as peers
from benchmarks.contest import contest
from examples.generate_text import generated, planned
from planner.reporting.text import as_text

_FIELDS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
_SHAPES = {
    "135M": ((576, 1536, 30, 9, 3), 49152, True),
    "1B": ((2048, 8192, 16, 32, 8), 128256, True),
    "7B": ((4096, 11008, 32, 32, 32), 32000, False),
}
"""SmolLM2's, Llama-3.2's and Llama-2's, with the vocabulary and whether the table is the head."""
_PROMPT, _TOKENS, _TURNS = 128, 32, 5
_LENGTH = _PROMPT + _TOKENS
_SPINS_S = 0.3


def main(
    device: str = "cpu",
    model: Annotated[list[str] | None, typer.Option(help="135M, 1B, 7B or MiniLM.")] = None,
    weights: Annotated[list[str] | None, typer.Option(help="Only int8, or int4.")] = None,
    compiled: Annotated[bool, typer.Option(help="On a GPU, also time torch.compile.")] = True,
) -> None:
    dtype = "float32" if device.startswith("cpu") else "float16"
    calibrated = pl.calibrate(device, dtype=dtype, progress=False)
    info, bandwidth = calibrated.info(), 1e9 * calibrated.memory_bw()
    print(info, info.driver)
    for name in model or (["135M", "MiniLM"] if info.kind == "cpu" else _SHAPES):
        if name == "MiniLM":
            _quantised_minilm(info.id)
            continue
        config, arrays = random_llama(*_SHAPES[name], dtype)
        plans = {
            kind or dtype: planned(config, arrays, device=info.id, weights=kind)
            for kind in (None, *(weights or ("int8", "int4")))
        }
        entrants = {kind: partial(generated, plan) for kind, plan in plans.items()}
        if info.kind == "cpu":
            entrants |= _from_onnx(config, arrays, info)
        else:
            for way in ("CUDA graph", "torch.compile")[: 1 + compiled]:
                entrants[way] = peers.by_pytorch(config, arrays, _LENGTH, "cuda", way)
        frame, stored = _timed(entrants), sum(x.size for x in arrays.values())
        for kind, plan in plans.items():
            at = plan.at(new=1, past=_PROMPT + _TOKENS // 2)
            frame.loc[kind, "error"] = at.predicted_s / frame["token_s"][kind] - 1
            frame.loc[kind, "bits a weight"] = round(8 * _weight_bytes(at) / stored, 2)
            share = _read_bytes(at) / frame["token_s"][kind] / bandwidth
            frame.loc[kind, "of bandwidth"] = round(share, 3)
        print(as_text(frame.reset_index(names=name)), flush=True)


def random_llama(
    lengths: tuple[int, ...], words: int, is_tied: bool, dtype: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    config: dict[str, Any] = dict(zip(_FIELDS.split(), lengths, strict=True))
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 1e5, "max_position_embeddings": 2 * _LENGTH}
    (width, inner, layers, heads, shared), rng = lengths, np.random.default_rng(0)
    parts = dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (width, width))
    parts |= dict.fromkeys(
        ("self_attn.k_proj", "self_attn.v_proj"), (width // heads * shared, width)
    )
    parts |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (inner, width))
    rows = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (width,))
    shapes = {
        f"model.layers.{n}.{part}": shape
        for n in range(layers)
        for part, shape in (parts | rows | {"mlp.down_proj": (width, inner)}).items()
    }
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"][: 2 - is_tied], (words, width))

    def random(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        x = np.empty(shape, dtype)
        for part in np.array_split(x, 64):
            part[...] = (rng.random(part.shape, np.float32) - 0.5) * (12 / shape[-1]) ** 0.5
        return x + 1 if len(shape) == 1 else x

    shapes["model.norm"] = (width,)
    with ThreadPoolExecutor() as pool:
        arrays = pool.map(random, shapes.values(), rng.spawn(len(shapes)))
    return config, {f"{name}.weight": x for name, x in zip(shapes, arrays, strict=True)}


def _from_onnx(config: peers.Config, arrays: peers.Arrays, info: Any) -> dict[str, peers.Generate]:
    wide, entrants = peers.onnx_decoder(config, arrays), {}
    models = {"float32": wide, "int4": peers.in_four_bits(wide, 1)}
    with tempfile.TemporaryDirectory() as folder:
        for kind, model in (models | {"int4 × int8": peers.in_four_bits(wide, 4)}).items():
            onnx.save(model, path := Path(folder, f"{kind}.onnx"))
            entrants[f"onnxruntime, {kind}"] = peers.by_onnxruntime(
                path, _LENGTH, info.compute_units
            )
            if kind in models:
                plan = pl.from_onnx(path, carry="auto", device=info.id)
                entrants[f"its file, {kind}"] = partial(by_plan, plan)
                held = _weight_bytes(plan.at(new=1, past=_PROMPT))
                print(f"{kind}: {held / path.stat().st_size:.2f} × the file's size on the device")
    return entrants


def _weight_bytes(plan: pl.Plan) -> int:
    """Equal constants, such as a table that is the head too, have one buffer."""
    memory, constants = plan._schedule.memory, plan._schedule.program.constants
    kept = set(constants).union(*memory.packings.values()) - memory.passing
    same = {name: id(plan._setting.weights.interned(x)) for name, x in constants.items()}
    return sum({same.get(name, name): memory.sizes[name] for name in kept}.values())


def _read_bytes(plan: pl.Plan) -> int:
    """Of the products' weights."""
    products = (x for x in plan._schedule.program.steps if x.problem.kind == "matmul")
    return sum(plan._schedule.memory.weight_bytes[step.number] for step in products)


def by_plan(plan: pl.Plan, prompt: list[int]) -> Any:
    plan.reset()
    return peers.by_feeding(lambda given: plan(**given), prompt)


def _timed(entrants: Mapping[str, peers.Generate]) -> pd.DataFrame:
    """The best turn's mean. Rows that give the same tokens have the same `text`."""
    prompt, rows = np.random.default_rng(0).integers(1000, size=_PROMPT).tolist(), []
    for turn in range(_TURNS):
        for name in list(entrants)[:: (-1) ** turn]:
            times, tokens = [time.perf_counter()], []
            for token in itertools.islice(entrants[name](prompt), _TOKENS):
                times.append(time.perf_counter())
                tokens.append(token)
            rows.append((name, times[1] - times[0], np.diff(times[1:]).mean(), tuple(tokens)))
            time.sleep(_SPINS_S)
    frame = pd.DataFrame(rows, columns=["name", "prompt_s", "token_s", "tokens"])
    frame = frame.groupby("name", sort=False).min()
    return frame.assign(tokens=pd.factorize(frame["tokens"])[0]).rename(columns={"tokens": "text"})


def _quantised_minilm(device: str) -> None:
    from huggingface_hub import hf_hub_download

    from benchmarks.model_peers import on_cpu, onnxruntime_run

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    ids = np.random.default_rng(0).integers(1000, 20000, (1, _PROMPT))
    given = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    plan = pl.from_onnx(path, dict.fromkeys(given, ids.shape), device=device)
    ours, theirs = partial(plan, **given), onnxruntime_run(path, given)
    if not np.corrcoef(ours().ravel(), theirs().ravel())[0, 1] > 0.99:
        sys.exit("Quantised MiniLM differs from onnxruntime's result.")
    entrants = [("ours", [ours], 0.0), *on_cpu(theirs)]
    ours_s, theirs_s = pd.DataFrame(contest(entrants) for _ in range(_TURNS)).min()
    held = _weight_bytes(plan) / path.stat().st_size
    print(
        f"Quantised MiniLM: {1e3 * ours_s:.1f} ms, {theirs_s / ours_s:.2f} × onnxruntime's speed, "
        f"in {held:.2f} × the file's size."
    )


if __name__ == "__main__":
    typer.run(main)
