"""Whole networks against onnxruntime."""

import logging
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks import light
from tests.helpers import ROOT, run_python
from tests.planner.onnx.building import EXPORTS, assert_matches_onnxruntime

MINILM = "Xenova/all-MiniLM-L6-v2"


def assert_all_fused(table):
    """Only a change of layout may be a step of its own."""
    alone = table["key"][table["op"] == "elementwise"]
    assert alone.str.endswith(" copy").all()
    assert alone.empty or table["key"].str.contains("NHWC").any()


@pytest.mark.parametrize("name", light.NAMES)
def test_the_nine_networks(name, from_onnx, normal):
    assert len(light.NAMES) == 9
    model = light.network(name)
    plan = from_onnx(model)
    (given,) = plan.input_names
    x = normal(1, 3, 224, 224)
    scores = assert_matches_onnxruntime(plan, model, {given: x})
    # The signal is alive: the scores depend on the image by far more than the tolerance.
    assert np.linalg.norm(plan(x / 2) - scores) > 3e-3 * np.linalg.norm(scores)
    table = plan.explain()
    assert set(table["device"]) == {"cpu:0"}
    if name == "resnet50":
        assert_all_fused(table)
        assert plan.peak_bytes < 2.5 * sum(len(x.raw_data) for x in model.graph.initializer)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "vit", "unet", "signal"])
def test_what_pytorch_exports(name, exporter, from_onnx, normal):
    path = EXPORTS / f"{name}_{exporter}.onnx"
    for batch in (1, 3):
        x = normal(batch, 3, 32, 32)
        plan = from_onnx(path, {"input": x.shape})
        assert_matches_onnxruntime(plan, path, {"input": x})
    if name in ("resnet", "mobilenet", "signal"):
        assert_all_fused(plan.explain())


def test_each_node_that_computes_is_named_by_its_step_also_after_saving(from_onnx):
    model = onnx.load(EXPORTS / "mobilenet_script.onnx")
    plan = pickle.loads(pickle.dumps(from_onnx(model, {"batch": 2})))
    steps = [names.split(" + ") for names in plan.explain()["name"]]
    computing = {node.name for node in model.graph.node if node.op_type != "Constant"}
    assert {name for names in steps for name in names} == computing
    assert steps[0] == ["/stem/stem.0/stem.0.0/Conv", "/stem/stem.1/HardSwish"]
    assert "stem.0.0/Conv +1" in str(plan)
    assert plan.input_names == ("input",)


def tokens(batch):
    ids = np.random.default_rng(batch).integers(1000, 30_000, (batch, 24))
    mask = (np.arange(24) < 24 - 3 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 1 - mask}


def test_minilm_and_a_new_batch_size_that_compiles_nothing(download, from_onnx, caplog):
    path = download(MINILM, "onnx/model.onnx")
    for batch in (1, 2, 7):
        caplog.clear()
        with caplog.at_level(logging.INFO, "clplan.build"):
            sizes = {"batch_size": batch, "sequence_length": 24}
            plan = from_onnx(path, sizes, pin={"attention": "tiled"})
            assert_matches_onnxruntime(plan, path, tokens(batch))
        assert batch == 1 or not caplog.records
        table = plan.explain()
        assert table["key"].str.contains("+gelu", regex=False).sum() == 6
        assert table["op"].value_counts()[["attention", "reduce"]].tolist() == [6, 13]


def test_the_example_ranks_sentences_by_meaning(download, calibrated):
    download(MINILM, "onnx/model.onnx")
    sentences = ["The train is late.", "Knead the dough and heat the oven.", "How do I park?"]
    done = run_python(ROOT / "examples" / "rank_sentences.py", "How do I bake bread?", *sentences)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0].endswith(sentences[1])


def test_the_example_classifies_a_photograph(download, calibrated):
    import matplotlib

    download("timm/resnet18.a1_in1k", "model.safetensors")
    portrait = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    done = run_python(ROOT / "examples" / "classify_image.py", portrait)
    assert "military uniform" in done.stdout, done.stderr
