"""The targets by name. Each one's module is imported when it is asked for."""

from pkgutil import resolve_name
from typing import NamedTuple

from tensorplan.errors import UsageError, no_such, option
from tensorplan.targets.base import Target, TargetOptions


class Listing(NamedTuple):
    kind: str  # its class, under this package
    suffix: str = ".onnx"  # of the file that it writes
    formats: tuple[str, ...] = ("onnx",)  # that it takes


_TO_TFLITE = ".tflite", ("tflite", "onnx")
TARGETS = {
    "qnn-htp": Listing("qnn:QnnHtp"),
    "ethos-u55": Listing("microcontrollers:Ethos", *_TO_TFLITE),
    "ethos-u85": Listing("microcontrollers:Ethos", *_TO_TFLITE),
    "tflite-micro": Listing("microcontrollers:TfliteMicro", *_TO_TFLITE),
    "litert": Listing("litert:LiteRt", *_TO_TFLITE),
    "float16": Listing("halves:HalfTarget"),
    "bfloat16": Listing("halves:HalfTarget"),
}
_KEYWORDS = {"chip": "chip", "max_ram_bytes": "max_ram", "max_flash_bytes": "max_flash"}


def find_target(name: str, options: TargetOptions) -> Target:
    if (key := name.lower()) not in TARGETS:
        raise no_such("target", name, TARGETS)
    kind: type[Target] = resolve_name(f"tensorplan.targets.{TARGETS[key].kind}")
    for field, given in options._asdict().items():
        if given is not None and field not in kind.options_taken:
            raise UsageError(f"{option(_KEYWORDS[field])} does not apply to {key}")
    return kind(key, options)
