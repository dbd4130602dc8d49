"""Answers a question with SmolLM2-135M-Instruct, a Llama that is written here in NumPy.

pip install ".[examples]"
python examples/generate_text.py "Why is the sky blue?" --weights int8
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import typer
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import planner as pl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def llama(config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Callable[..., Any]:
    """The function from new tokens and a cache to their final states and the longer cache."""
    table, eps = weights["model.embed_tokens.weight"], config["rms_norm_eps"]
    width = config["hidden_size"] // config["num_attention_heads"]
    rates = config["rope_theta"] ** (-np.arange(0, width, 2) / width)
    angles = np.arange(config["max_position_embeddings"])[:, None, None] * rates
    cosines, sines = (x.astype(table.dtype) for x in (np.cos(angles), np.sin(angles) * [[-1], [1]]))

    def layer(name: str, x: Any, places: Any, past: Any) -> Any:
        def linear(x: Any, part: str) -> Any:
            return x @ weights[f"{name}.{part}_proj.weight"].T

        def rotated(x: Any) -> Any:
            halves, cos, sin = x.reshape(*x.shape[:2], 2, -1), *places
            return (halves * cos + halves[:, :, ::-1] * sin).reshape(x.shape)

        y = pl.rms_norm(x, weights[f"{name}.input_layernorm.weight"], eps)
        q, k, v = (linear(y, f"self_attn.{each}") for each in "qkv")
        q, k, v = (each.reshape(x.shape[0], -1, width).swapaxes(0, 1) for each in (q, k, v))
        keys, values = np.concatenate([past[0], rotated(k)], 1), np.concatenate([past[1], v], 1)
        y = pl.attention(rotated(q), keys, values, causal=True)
        x = x + linear(y.swapaxes(0, 1).reshape(x.shape), "self_attn.o")
        y = pl.rms_norm(x, weights[f"{name}.post_attention_layernorm.weight"], eps)
        y = pl.silu(linear(y, "mlp.gate")) * linear(y, "mlp.up")
        return x + linear(y, "mlp.down"), (keys, values)

    def states(tokens: Any, cache: Any) -> Any:
        start = cache[0][0].shape[1]
        places = np.arange(start, start + tokens.shape[0], like=tokens)
        x, places = pl.take(table, tokens, 0), [pl.take(x, places, 0) for x in (cosines, sines)]
        cache = list(cache)
        for n, past in enumerate(cache):
            x, cache[n] = layer(f"model.layers.{n}", x, places, past)
        return pl.rms_norm(x, weights["model.norm.weight"], eps), cache

    return states


def planned(config: Mapping[str, Any], arrays: Mapping[str, np.ndarray], **options: Any) -> pl.Plan:
    """It takes new tokens, and gives the likeliest next one. The cache stays on the device."""
    states = llama(config, arrays)
    head = arrays.get("lm_head.weight", arrays["model.embed_tokens.weight"])

    def next_token(tokens: Any, cache: Any) -> Any:
        x, cache = states(tokens, cache)
        return np.argmax(x[-1:] @ head.T, -1), cache

    width = config["hidden_size"] // config["num_attention_heads"]
    past = pl.Spec((config["num_key_value_heads"], "past", width), head.dtype)
    cache = [(past, past)] * config["num_hidden_layers"]
    return pl.plan(next_token, pl.Spec("new", "int64"), cache, carry={1: 1}, **options)


def generated(plan: pl.Plan, prompt: list[int]) -> Iterator[int]:
    plan.reset()
    tokens = np.array(prompt, np.int64)
    while True:
        yield (tokens := plan(tokens)).item()


def downloaded(dtype: str = "float32") -> tuple[dict[str, Any], dict[str, np.ndarray], Tokenizer]:
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    arrays = load_file(hf_hub_download(MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    return config, {name: x.astype(dtype) for name, x in arrays.items()}, tokenizer


def main(
    question: str,
    most_tokens: int = 200,
    device: str = "auto",
    dtype: str = "float32",
    weights: str | None = None,
) -> None:
    config, arrays, tokenizer = downloaded(dtype)
    coder = tokenizer.compile()
    plan = planned(config, arrays, device=device, weights=weights, effort="estimate")
    prompt = coder.encode(CHAT.format(question)).ids
    print(f"predicted: {1 / plan.at(new=1, past=len(prompt)).predicted_s:.1f} tokens a second")

    tokens, times, shown = [], [], 0
    for token in generated(plan, prompt):
        times.append(time.perf_counter())
        if token == config["eos_token_id"] or len(tokens) == most_tokens:
            break
        tokens.append(token)
        # A token may end in the middle of a character.
        text = coder.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    if times[1:]:
        print(f"\nmeasured: {1 / np.median(np.diff(times)):.1f} tokens a second")


if __name__ == "__main__":
    typer.run(main)
