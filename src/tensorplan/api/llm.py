"""`llm`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from math import inf, prod
from typing import Literal, TypeAlias

import psutil

from tensorplan.api.analysis import DeviceSource
from tensorplan.api.arguments import several, whole_number
from tensorplan.api.llm_loads import cheapest_deployments, load_of
from tensorplan.api.models import ModelSource, load
from tensorplan.api.result import BudgetedResult, Deferred, PagedResult, result
from tensorplan.cost.catalog import calibrated_host, find_device
from tensorplan.cost.detection import local_gpu
from tensorplan.cost.device import Device, is_number
from tensorplan.errors import LimitError, UsageError, blaming, no_such, option
from tensorplan.evaluation import generation
from tensorplan.generation.engine import Workload
from tensorplan.generation.language_model import as_traced
from tensorplan.generation.llama_cpp.types import DEFAULT_TYPE, USUAL_TYPES
from tensorplan.generation.planning import Estimate, Question, engine_name, estimate, setup_for
from tensorplan.heap import gc_paused
from tensorplan.ir import Model
from tensorplan.limits import MAX_SEARCHED_SIZE, MAX_SWEEP_CASES
from tensorplan.report import text
from tensorplan.report.html.llm import llm_html
from tensorplan.report.llm import (
    GenerationCase,
    MeasuredGeneration,
    case_of,
    deployed_case,
    llm_document,
    measured_figures,
)
from tensorplan.report.llm_page import llm_page
from tensorplan.report.spreadsheet import as_csv

Sizes: TypeAlias = int | Iterable[int] | None
_PROMPT, _GENERATE = 512, 128
_SEARCHED = {"batch": "batch", "context": "prompt"}


@result
class Generation(PagedResult, BudgetedResult, GenerationCase):
    """The memory and speed of generation. Each attribute is that field of `llm --json`.

    After a sweep, those of a single case are the first's. After a comparison of types, or for a
    load, the first is the one that was chosen.
    """

    measured: MeasuredGeneration | None  # None unless the model was run
    cases: list[GenerationCase]

    def to_csv(self) -> str:
        """A row for each case."""
        return as_csv([vars(case) | {"notes": "; ".join(case.notes)} for case in self.cases])


def llm(
    model: ModelSource,
    *,
    prompt: Sizes = None,
    generate: Sizes = None,
    batch: Sizes = None,
    device: DeviceSource | Iterable[DeviceSource] = None,
    gpus: Sizes = None,
    engine: str | None = None,
    weights: str | Iterable[str] | None = None,
    cache: str | None = None,
    largest: Literal["batch", "context"] | None = None,
    max_memory: float | None = None,
    rounds: int = 10,
    measure: bool = False,
    rps: float | None = None,
    max_ttft_ms: float | None = None,
    max_tpot_ms: float | None = None,
    percentile: float | None = None,
    price: float | Iterable[float] | None = None,
) -> Generation:
    """Prices `batch` requests at once, each of `prompt` tokens in and `generate` tokens out.

    The defaults are one request of 512 and 128 tokens, on this machine. Several sizes, devices or
    precisions make a sweep. `engine` is "vllm", "llama.cpp" or "onnxruntime". `weights` and `cache`
    ask about other precisions, such as "fp8" or "q4_k_m". `largest` finds the most that fits the
    device, or `max_memory` bytes over all its GPUs. vLLM's times are means over a load test of
    `rounds` batches. `measure` also runs an ONNX decoder or a GGUF file here.

    `rps` finds the cheapest deployment of vLLM for that many requests a second, in which
    `percentile` of them (95) keep `max_ttft_ms` and `max_tpot_ms`. `price` is that of a GPU for an
    hour: one for all the devices, or one for each.
    """
    given = {"gpus": gpus, "prompt": prompt, "generate": generate, "batch": batch}
    sizes = {name: _sizes(name, size) for name, size in given.items() if size is not None}
    devices = several(device)
    questions = [Question(engine, name, cache, max_memory) for name in _names(weights)]
    cases = len(devices) * len(questions) * prod(map(len, sizes.values()))
    _check(sizes, cases, largest, max_memory, measure)
    demand = load_of(rps, max_ttft_ms, max_tpot_ms, percentile, price)
    if demand and (largest or measure or "batch" in sizes):
        raise UsageError(f"{option('rps')} chooses the batch itself, and measures nothing")
    rounds = whole_number("rounds", rounds)
    loaded = load(model)
    found = [_device(wanted, loaded, questions[0]) for wanted in devices]
    with blaming(loaded.origin), gc_paused():
        works = _workloads(loaded, sizes, largest, rounds)
        if demand:
            choices = found, sizes.get("gpus"), questions
            deployed = cheapest_deployments(loaded, *choices, works, demand, price)
            estimates, rows = [d.replica for d in deployed], list(map(deployed_case, deployed))
        else:
            estimates = [
                estimate(setup_for(loaded, target, count, question), work, largest)
                for target, count, question in product(found, sizes.get("gpus", [1]), questions)
                for work in works
            ]
            if is_compared := cases == 1 and weights is None and _has_usual_types(estimates[0]):
                estimates = _by_type(estimates[0], questions[0], works[0], largest)
            rows = list(map(case_of, estimates))
        run = _measured(estimates[0]) if measure else None
    is_choice = bool(demand) or is_compared
    budgeted = rows[: 1 if is_choice else None] if max_memory else []
    breaches = [_breach(case, max_memory) for case in budgeted if _is_over(case, max_memory)]
    return Generation(
        **vars(rows[0]),
        _document=Deferred(llm_document, loaded.origin, rows, run),
        _page=Deferred(llm_page, estimates, rows, run, is_choice),
        _html=Deferred(llm_html, estimates, rows, run, is_choice, breaches),
        over_budget=breaches,
        measured=run,
        cases=rows,
    )


def _names(given: str | Iterable[str] | None) -> list[str | None]:
    if given is None:
        return [None]
    return [
        *dict.fromkeys(name.strip() for each in several(given) for name in str(each).split(","))
    ]


def _sizes(name: str, given: object) -> list[int]:
    sizes = [*dict.fromkeys(whole_number(name, size) for size in several(given))]
    if max(sizes, default=0) > MAX_SEARCHED_SIZE:
        raise LimitError(f"{name} is past the limit of {MAX_SEARCHED_SIZE:,}")
    return sizes


def _check(
    sizes: dict[str, list[int]], cases: int, largest: str | None, most: float | None, measure: bool
) -> None:
    if not 0 < cases <= MAX_SWEEP_CASES:
        raise LimitError(f"a sweep takes from 1 to {MAX_SWEEP_CASES:,} cases")
    if measure and (cases > 1 or largest):
        raise UsageError(
            f"{option('measure')} runs one case: give one device, and one of each size"
        )
    if largest is not None and largest not in _SEARCHED:
        raise no_such("size to search for", str(largest), _SEARCHED)
    if largest and _SEARCHED[largest] in sizes:
        raise UsageError(f"{option(_SEARCHED[largest])} cannot be both given and searched for")
    if most is not None and not (is_number(most) and 0 < most < inf):
        raise UsageError(
            f"{option('max_memory')} must be a number of bytes above zero, not {most!r:.40}"
        )


def _device(wanted: DeviceSource, model: Model, question: Question) -> Device:
    """By default this machine's GPU, unless the model is for a CPU. Its CPU is `cpu`."""
    if wanted is not None and str(wanted).lower() != "cpu":
        return find_device(wanted, model)
    if wanted is None and model.dialect.name != "onnx" and (gpu := local_gpu()):
        return replace(gpu, name=f"{gpu.name} (this machine)")
    device = find_device(None, model)
    if engine_name(model, device, question) == "llama.cpp":
        device = calibrated_host("gguf") or device
    return replace(device, memory_gb=psutil.virtual_memory().total / 1e9)


def _workloads(
    model: Model, sizes: dict[str, list[int]], largest: str | None, rounds: int
) -> list[Workload]:
    limit = as_traced(model).decoder.limit
    room = limit.tokens if limit else MAX_SEARCHED_SIZE
    outputs = sizes.get("generate", [max(min(_GENERATE, room // 2), 1)])
    usual = 1 if largest == "context" else max(min(_PROMPT, room - max(outputs)), 1)
    works = product(sizes.get("prompt", [usual]), outputs, sizes.get("batch", [1]))
    return [Workload(*work, rounds) for work in works]


def _has_usual_types(found: Estimate) -> bool:
    """A file has its own type, and so has a model that was trained in mxfp4."""
    return bool(found.subject.quantized_to) and found.subject.file_type == DEFAULT_TYPE


def _by_type(
    default: Estimate, question: Question, work: Workload, largest: str | None
) -> list[Estimate]:
    """The choice comes first: the most precise that fits, from q8_0 down to the default."""
    model, device, gpus = default.subject.model, default.device, default.gpus
    setups = (setup_for(model, device, gpus, question._replace(weights=t)) for t in USUAL_TYPES)
    found = [estimate(setup, work, largest) for setup in setups]
    *better, usual = found[1 : USUAL_TYPES.index(DEFAULT_TYPE) + 1]
    chosen = next((each for each in better if each.fits and not largest), usual)
    return [chosen, *(each for each in found if each is not chosen)]


def _measured(found: Estimate) -> MeasuredGeneration:
    if found.footprint.total > (free := psutil.virtual_memory().available):
        raise LimitError(
            f"running it would take {text.size(found.footprint.total)}, "
            f"and this machine has {text.size(free)} free"
        )
    return measured_figures(generation.measure(found))


def _is_over(case: GenerationCase, most: float | None) -> bool:
    if case.engine == "llama.cpp":  # whose GPU gets only a part of the budget
        return case.fits is False
    return bool(most and case.memory_bytes > most)


def _breach(case: GenerationCase, most: float | None) -> str:
    usable = case.capacity_bytes if case.engine == "llama.cpp" else None
    return (
        f"a batch of {case.batch:,} at a context of {case.context:,} needs "
        f"{text.size(case.memory_bytes)} on {case.device}, "
        f"over the budget of {text.size(int(most or 0))}"
        + (f", of which it can have {text.size(usable)}" if usable else "")
    )
