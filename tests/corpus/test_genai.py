"""A decoder from ONNX Runtime GenAI's builder, against a real generation."""

import pytest

import tensorplan
from corpus.decoders import genai_folder


@pytest.mark.parametrize("context", [128, 1024])
def test_memory_is_near_the_real_peak_and_hardly_under_it(context):
    found = tensorplan.llm(genai_folder("int4"), prompt=context - 8, generate=8, measure=True)
    assert (found.weights, found.cache_bytes_per_token) == ("int4", 30 * 2 * 3 * 64 * 4)
    assert 0.95 <= found.memory_bytes / found.measured.memory_bytes <= 1.15
