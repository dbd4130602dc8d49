"""Ranks sentences by how close their meaning is to a query, with the MiniLM sentence encoder.

pip install ".[examples]"
python examples/rank_sentences.py "How do I bake bread?" "Knead the dough." "Trains are late."
"""

from typing import Annotated

import numpy as np
import typer
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

import planner as pl

MODEL = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256


def embeddings(texts: list[str], device: str) -> np.ndarray:
    """A unit vector for each text: the mean of those of its tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
    rows = [each.ids for each in map(tokenizer.compile().encode, texts)]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)], mask[index, : len(row)] = row, 1

    path = hf_hub_download(MODEL, "onnx/model.onnx")
    encoder = pl.from_onnx(path, {"input_ids": ids.shape}, device=device)
    tokens = encoder(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
    sums = (tokens * mask[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(
    query: str,
    sentences: Annotated[list[str], typer.Argument(help="The sentences to rank.")],
    device: str = "auto",
) -> None:
    wanted, *others = embeddings([query, *sentences], device)
    for score, sentence in sorted(zip(others @ wanted, sentences, strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    typer.run(main)
