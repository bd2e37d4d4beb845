"""Find whether a language model fits, and its tokens a second."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

import tensorplan
from tensorplan.cli.budgets import byte_size, enforce
from tensorplan.cli.exports import add_html_option, export_csv, export_html
from tensorplan.cli.options import add_devices_option, print_result, working

_SIZES = {
    "prompt": "tokens in each request (default: 512)",
    "generate": "tokens in each answer (default: 128)",
    "batch": "requests at once (default: 1)",
    "gpus": "GPUs that the model is split among (default: 1)",
}
_LOAD = {
    "rps": "requests a second: find the cheapest deployment of vLLM for them",
    "max_ttft_ms": "the longest time to the first token",
    "max_tpot_ms": "the longest time for each later token",
    "percentile": "of the requests, which must keep those limits (default: 95)",
}
_OTHERS = ("device", "engine", "weights", "cache", "largest", "max_memory", "rounds", "measure")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a folder or hf://owner/repo with a config.json; a .gguf file; or an ONNX decoder",
    )
    group = parser.add_argument_group("sizes (several, as in 1,8,64, make a sweep)")
    for name, summary in _SIZES.items():
        group.add_argument(f"--{name}", metavar="N", type=_numbers, help=summary)
    add_devices_option(parser)
    parser.add_argument(
        "--engine",
        metavar="E",
        help="vllm, llama.cpp or onnxruntime (default: what people use on the device)",
    )
    parser.add_argument(
        "--weights",
        metavar="T",
        action="append",
        help="a dtype; fp8, int4, nvfp4 or mxfp4; or a type of llama.cpp's, such as q4_k_m",
    )
    parser.add_argument("--cache", metavar="T", help="likewise for the cached keys and values")
    parser.add_argument("--largest", choices=("batch", "context"), help="find the most that fits")
    parser.add_argument(
        "--max-memory",
        metavar="SIZE",
        type=byte_size,
        help="a budget over all GPUs, such as 2GB; exit 1 if it is exceeded",
    )
    parser.add_argument(
        "--measure",
        action="store_true",
        help="also generate with an ONNX decoder or a GGUF file here, and time it",
    )
    parser.add_argument(
        "--rounds",
        metavar="N",
        type=int,
        default=10,
        help="the batches in the load test that vLLM's times are means over (default: 10)",
    )
    group = parser.add_argument_group("a load")
    for name, summary in _LOAD.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar="X", type=float, help=summary)
    group.add_argument(
        "--price",
        metavar="X",
        type=float,
        action="append",
        help="of a GPU for an hour; repeat it to give one for each device",
    )
    add_html_option(parser)
    parser.add_argument("--csv", metavar="FILE", help="write a row for each case")


def run(arguments: Namespace) -> int:
    options = {name: getattr(arguments, name) for name in (*_SIZES, *_OTHERS, *_LOAD, "price")}
    model = tensorplan.load(arguments.model)
    with working("generating" if arguments.measure else "analyzing"):
        generation = tensorplan.llm(model, **options)
        export_html(generation, arguments.html)
    if arguments.csv:
        export_csv(generation.to_csv(), arguments.csv)
    print_result(generation, arguments)
    enforce(generation.over_budget)
    return 0


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(
            f"expected a number, or several as in 1,8, not {text!r:.40}"
        ) from None
