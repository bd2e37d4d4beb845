"""The options that every command on a model takes, and how results are printed."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol, TypeVar

import tensorplan
from tensorplan.errors import UsageError

_T = TypeVar("_T")
_OPEN_DIMS = ("?", "-1", "None")
_SEARCH_KEYWORDS = (
    *("output", "max_error", "inputs", "threads", "seconds"),
    *("processor", "image_size", "mean", "std"),
)


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def add_model_options(parser: ArgumentParser, *, sweeps: bool = False) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's path, or hf://owner/repo[/path]")
    add_input_options(parser, sweeps=sweeps)


def add_input_options(parser: ArgumentParser, *, sweeps: bool = False) -> None:
    """With `sweeps`, each --dim gives a list of sizes."""
    group = parser.add_argument_group("inputs (each may be repeated)")
    repeatable: list[tuple[str, str, Callable[[str], object], str]] = [
        ("--shape", "INPUT=1x128", shape, "pin an input's shape; ? leaves a dim open"),
        (
            "--dim",
            "NAME=N[,N...]",
            sizes,
            "give a named dim its size, several to compare, or a formula",
        )
        if sweeps
        else ("--dim", "NAME=N", size, "give a named dim its size, or a formula such as past+1"),
        ("--value", "INPUT=JSON", value, "pin an input's value; a scalar fills the tensor"),
    ]
    for flag, form, parse, summary in repeatable:
        group.add_argument(
            flag,
            metavar=form,
            type=assignment(form, parse),
            action="append",
            default=[],
            help=summary,
        )
    parser.add_argument(
        "--ignore-stored-shapes", action="store_true", help="trust only the inputs' stored shapes"
    )
    parser.add_argument(
        "--signature", metavar="NAME", help="the entry point of a SavedModel or a TFLite file"
    )


def add_devices_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        metavar="D",
        action="append",
        help="a name from `devices`, or a profile (default: this machine); repeat it to compare",
    )


def load_model(arguments: Namespace) -> "tensorplan.Model":
    return tensorplan.load(arguments.model, signature=arguments.signature)


def load_runnable_model(arguments: Namespace) -> "tensorplan.Model":
    """For a command that runs or writes the model, so that one from PyTorch is exported."""
    from tensorplan.api.models import load_runnable

    return load_runnable(arguments.model, signature=arguments.signature)


def pins(arguments: Namespace) -> dict[str, Any]:
    """The options as the API's keyword arguments."""
    return {
        "shapes": by_name("--shape", arguments.shape),
        "dims": by_name("--dim", arguments.dim),
        "values": by_name("--value", arguments.value),
        "ignore_stored_shapes": arguments.ignore_stored_shapes,
    }


def search_arguments(arguments: Namespace, own: Sequence[str]) -> dict[str, Any]:
    """The keyword arguments that `tune` and `quantize` share, and those named in `own`."""
    keys = (*_SEARCH_KEYWORDS, *own)
    given = {key: item for key in keys if (item := getattr(arguments, key)) is not None}
    model = load_runnable_model(arguments) if arguments.signature else arguments.model
    return {"model": model, "keep": by_name("--keep", arguments.keep), **given, **pins(arguments)}


def by_name(flag: str, pairs: list[tuple[str, _T]]) -> dict[str, _T]:
    given: dict[str, _T] = {}
    for name, item in pairs:
        if given.setdefault(name, item) != item:
            cure = f"; for a sweep, write analyze {flag} {name}=1,8" if flag == "--dim" else ""
            raise UsageError(f"{flag} gives '{name}' twice{cure}")
    return given


def assignment(form: str, parse: Callable[[str], _T]) -> Callable[[str], tuple[str, _T]]:
    def parsed(text: str) -> tuple[str, _T]:
        # A name may hold anything, and only a quoted value may hold "=".
        parts = re.fullmatch(r'([^"]+)=(.*)', text, re.DOTALL)
        if parts and re.search("=.*,", parts[1]):
            raise ArgumentTypeError(f"repeat the flag for each name in {text!r:.80}")
        try:
            if parts:
                return parts[1].strip(), parse(parts[2].strip())
        except (ValueError, RecursionError):
            pass
        raise ArgumentTypeError(f"expected the form {form}, found {text!r:.80}")

    return parsed


def shape(text: str) -> list[int | str | None]:
    """`1x128`, `1,128`, `[1, 128]`, `batch,128` or nothing, for a scalar."""
    text = text.strip("[]() ").removesuffix(",")
    parts = [part.strip() for part in re.split("," if "," in text else _times(text), text)]
    if not text:
        return []
    return [None if p in _OPEN_DIMS else p if p.isidentifier() else int(p) for p in parts]


def _times(text: str) -> str:
    """The pattern of the sign between dims. In a name such as max_len, an x is only a letter."""
    return r"\u00d7|(?<=[\d?\s])[xX]|[xX](?=[-\d?\s])" if "_" in text else "[xX\u00d7]"


def size(text: str) -> int | str:
    """A number, or a formula that names another dim."""
    return text if re.search(r"(?<![\w.])[^\W\d]", text) else int(text)


def sizes(text: str) -> list[int | str]:
    return [size(text)] if "(" in text else [size(part) for part in text.split(",")]


def value(text: str) -> object:
    return json.loads(text.lower() if text in ("True", "False") else text)


def working(title: str) -> AbstractContextManager[object]:
    """A spinner for a terminal. Load the model first, as a download has a bar of its own."""
    from tensorplan.report.terminal import progress

    return progress(title)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


def print_result(result: Result, arguments: Namespace) -> None:
    if arguments.json:
        print_json(result.to_dict())
    elif hasattr(result, "__rich__"):
        from tensorplan.report.terminal import show

        show(result.__rich__())
    else:
        print(result)


def add_verify_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-verify", dest="verify", action="store_false", help="write it without running it first"
    )


def add_max_error_option(parser: ArgumentParser, default: str) -> None:
    summary = f"the error allowed, such as 0.01 or 1%% (default: {default})"
    parser.add_argument("--max-error", metavar="E", type=_share, help=summary)


def add_samples_option(parser: ArgumentParser, note: str) -> None:
    summary = (
        f"real samples: an .npz file, texts or pairs, or a folder of images or sounds ({note})"
    )
    parser.add_argument(
        "--inputs", metavar="S", type=Path, nargs="+", action="extend", help=summary
    )


def add_preprocessing_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("raw samples for a bare model file")
    group.add_argument(
        "--processor",
        metavar="REPO",
        help="hf://owner/repo, or a folder, whose processor prepares them",
    )
    group.add_argument(
        "--image-size", metavar="HxW", type=shape, help="default: that of the model's input"
    )
    for flag, default in (("--mean", 0), ("--std", 1)):
        summary = f"of pixels from 0 to 1, for all channels or for each (default: {default})"
        group.add_argument(flag, metavar="R,G,B", type=numbers, help=summary)


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.strip("[]() ").replace(",", " ").split()]


def add_keep_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        metavar="METRIC=X",
        type=assignment("METRIC=X", _share),
        action="append",
        default=[],
        help="a target for the task, such as cosine=0.999, top1=98%% or recall@10=0.95; "
        "may be repeated",
    )


def _share(text: str) -> float:
    try:
        return float(Decimal(text[:-1]) / 100 if text.endswith("%") else text)  # 99.9% is 0.999
    except (ValueError, ArithmeticError):
        raise ArgumentTypeError(f"expected a number such as 0.01 or 1%, found {text!r}") from None
