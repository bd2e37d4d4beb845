"""`memory` on real models, against TFLite Micro's own interpreter."""

import pytest

import corpus
import tensorplan
from corpus.keras_models import FOR_MICROCONTROLLERS, converted
from tests.arena import micro

LEAST_SAVING = {"tiny-vww": 0.17}  # without strips


@pytest.fixture(params=["tiny-kws", "tiny-vww", *FOR_MICROCONTROLLERS])
def name(request):
    return request.param


def path_of(name):
    if name in FOR_MICROCONTROLLERS:
        return converted(name, "int8")
    if not corpus.MODELS[name].path.exists():
        pytest.skip(f"{name} is not in the corpus")
    return corpus.MODELS[name].path


def shrunk(path, small, **limits):
    """The share of the real arena that is saved."""
    memory = tensorplan.memory(path, pointer_bits=64, output=small, **limits)
    assert memory.arena_bytes == micro.allocations(small)["total"]
    assert micro.outputs(small, memory.arena_bytes) == micro.outputs(path)
    return 1 - memory.arena_bytes / micro.allocations(path)["total"]


def test_the_stated_arena_is_the_least_that_runs(name):
    arena = tensorplan.memory(path := path_of(name), pointer_bits=64).arena_bytes
    assert arena == micro.allocations(path)["total"]
    assert micro.runs(path, arena)
    assert not micro.runs(path, arena - 16)


def test_the_written_model_gives_the_same_bits_in_no_more(name, tmp_path):
    path, small = path_of(name), tmp_path / "small.tflite"
    assert shrunk(path, small) >= LEAST_SAVING.get(name, 0)
    least = tensorplan.memory(path, pointer_bits=64, max_ram=1).to_dict()["planned"]["arena_bytes"]
    assert shrunk(path, small, max_ram=least) >= 0


def test_mobilenet_v2_fits_in_three_quarters(tmp_path):
    path = path_of("mobilenet-v2")
    limit = 0.75 * micro.allocations(path)["total"]
    assert shrunk(path, tmp_path / "small.tflite", max_ram=limit) >= 0.25


@pytest.mark.filterwarnings("ignore::tensorplan.errors.TensorplanWarning")
@pytest.mark.parametrize("model", ["minilm", "minilm-int8", "ocr-det", "basic-pitch-savedmodel"])
def test_other_formats_get_an_arena_at_its_bound(model):
    entry = corpus.MODELS[model]
    memory = tensorplan.memory(entry.path, **entry.pins)
    assert memory.arena_bytes == memory.lower_bound_bytes
    assert (
        memory.arena_bytes
        <= tensorplan.analyze(entry.path, **entry.pins).totals.peak_activation_bytes
    )
