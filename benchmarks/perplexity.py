"""What `weights=` costs SmolLM2-135M-Instruct in perplexity."""

import platform
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, Any

import numpy as np
import typer

import planner as pl
from examples.generate_text import downloaded, llama

_WINDOW = 1024


def main(
    device: str = "auto",
    text: Annotated[Path | None, typer.Option(help="By default, pydoc's help topics.")] = None,
    windows: int = 16,
) -> None:
    config, arrays, tokenizer = downloaded()
    read = text.read_text("utf-8") if text else "\n".join(topics.values())
    tokens = np.array(tokenizer.compile().encode(read).ids[: windows * _WINDOW], np.int64)
    rows = tokens[: len(tokens) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    print(f"{rows.size} tokens of {text or f'pydoc in Python {platform.python_version()}'}")
    states, head = llama(config, arrays), arrays["model.embed_tokens.weight"]
    width = config["hidden_size"] // config["num_attention_heads"]
    empty = np.zeros((config["num_key_value_heads"], 0, width), np.float32)

    def surprise(tokens: Any) -> Any:
        logits = states(tokens[:-1], [(empty, empty)] * config["num_hidden_layers"])[0] @ head.T
        logits = logits - logits.max(-1, keepdims=True)
        right = np.take_along_axis(logits, tokens[1:, None], -1)[:, 0]
        return np.mean(np.log(np.exp(logits).sum(-1)) - right)

    for weights in (None, "int8", "int4"):
        plan = pl.plan(surprise, rows[0], device=device, weights=weights, effort="estimate")
        print(f"{weights or 'float32'}: {np.exp(np.mean([plan(row) for row in rows])):.3f}")


if __name__ == "__main__":
    typer.run(main)
