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
    encoder = pl.from_onnx(hf_hub_download(MODEL, "onnx/model.onnx"), device=device)

    def embedding(ids: np.ndarray) -> np.ndarray:
        total = encoder(ids[None], np.ones_like(ids)[None], np.zeros_like(ids)[None]).sum((0, 1))
        return total / np.linalg.norm(total)

    plan = pl.plan(embedding, pl.Spec("length", "int64"), device=device)
    encoded = map(tokenizer.compile().encode, texts)
    return np.stack([plan(np.array(each.ids, np.int64)) for each in encoded])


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
