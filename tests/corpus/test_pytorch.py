"""Real architectures as `.pt2` files and as traces, against PyTorch, transformers and ONNX."""

import os
from pathlib import Path

import pytest
import torch
import transformers

import tensorplan
from corpus.export import FirstOutput
from tests.architectures import ARCHITECTURES, checkpoint
from tests.pytorch_oracle import assert_types_match, real_sizes

SHAPES = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 48,
}
IDS, IMAGE = torch.ones(2, 16, dtype=torch.int64), torch.ones(2, 3, 32, 32)
# The architectures of the corpus's exported models, made small.
PROGRAMS = {
    "resnet": ({"depths": [1, 1], "hidden_sizes": [16, 32]}, "pixel_values", IMAGE),
    "bert": (SHAPES, "input_ids", IDS),
    "gpt2": (ARCHITECTURES["gpt2"], "input_ids", IDS),
    "llama": (
        ARCHITECTURES["llama"] | {"dtype": "float32", "num_hidden_layers": 2},
        "input_ids",
        IDS,
    ),
    "whisper": (
        {"encoder_layers": 1, "max_source_positions": 20},
        "input_features",
        torch.ones(2, 80, 40),
    ),
}
TIMINGS = os.environ.get("LLM_TIMINGS")
CONFIGS = sorted(Path(TIMINGS, "configs").iterdir()) if TIMINGS else []


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_program_has_pytorchs_shapes_and_the_macs_of_its_onnx(kind, tmp_path):
    settings, name, x = PROGRAMS[kind]
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    model = transformers.AutoModel.from_config(config)
    module = FirstOutput(model.encoder if kind == "whisper" else model, name).eval()
    dims = dict.fromkeys(range(1 + (name == "input_ids")), torch.export.Dim.DYNAMIC)
    program, path = torch.export.export(module, (x,), dynamic_shapes=(dims,)), tmp_path / "m.pt2"
    other = x.new_ones(3, 11) if name == "input_ids" else x.new_ones(3, *x.shape[1:])
    as_onnx = torch.onnx.export(program, optimize=False, verbose=False)
    macs = tensorplan.analyze(as_onnx, shapes={"x": other.shape}).totals.macs
    # PyTorch fails to decompose GPT-2's views.
    for form in [program] if kind == "gpt2" else [program, program.run_decompositions()]:
        torch.export.save(form, path)
        assert_types_match(form, path, [other])
        found = tensorplan.analyze(path, shapes={"x": other.shape})
        assert (found.totals.macs, [node.op for node in found.nodes if node.inaccurate]) == (
            macs,
            [],
        )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_parameters_and_cache_are_those_of_transformers(architecture, tmp_path):
    model = tensorplan.load(checkpoint(tmp_path, architecture))
    for context in (5, 20):  # inside the windows, and past them
        found = tensorplan.llm(model, prompt=context - 1, generate=1, device="h100-vllm")
        assert (found.parameters, found.cache_bytes) == real_sizes(tmp_path, context)
    assert found.weight_bytes == tensorplan.llm(model, weights=found.weights).weight_bytes
    analysis = tensorplan.analyze(model)
    assert (analysis.totals.parameters, analysis.coverage.first_blocked) == (found.parameters, None)


@pytest.mark.parametrize("folder", CONFIGS, ids=lambda folder: folder.name)
def test_so_are_those_of_large_models(folder):
    found = tensorplan.llm(folder, prompt=129, generate=1)
    assert (found.parameters, found.cache_bytes) == real_sizes(folder, 130, "meta")


@pytest.mark.parametrize("kind", ["bert", "vit", "t5"])
def test_a_model_without_a_cache_is_analyzed_but_does_not_generate(kind, tmp_path, cli):
    settings = (
        {"num_layers": 1, "architectures": ["T5ForConditionalGeneration"]}
        if kind == "t5"
        else SHAPES
    )
    folder = checkpoint(
        tmp_path,
        kind,
        **{"architectures": ["BertForMaskedLM"]} if kind == "bert" else {},
        **settings,
    )
    assert tensorplan.analyze(folder).coverage.first_blocked is None
    result = cli("llm", folder)
    assert (result.status, "no cache" in result.err) == (2, True)
