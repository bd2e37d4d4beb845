"""The targets by name. Each one's module is imported when it is asked for."""

from pkgutil import resolve_name

from tensorplan.errors import UsageError, no_such, option
from tensorplan.targets.base import Target, TargetOptions

_CLASSES = {
    "qnn-htp": "qnn:QnnHtp",
    "float16": "halves:HalfTarget",
    "bfloat16": "halves:HalfTarget",
    "ethos-u55": "microcontrollers:Ethos",
    "ethos-u85": "microcontrollers:Ethos",
    "tflite-micro": "microcontrollers:TfliteMicro",
    "litert": "litert:LiteRt",
}
_KEYWORDS = {"chip": "chip", "max_ram_bytes": "max_ram", "max_flash_bytes": "max_flash"}


def target_names() -> list[str]:
    return [*_CLASSES]


def find_target(name: str, options: TargetOptions) -> Target:
    if (key := name.lower()) not in _CLASSES:
        raise no_such("target", name, _CLASSES)
    kind: type[Target] = resolve_name(f"tensorplan.targets.{_CLASSES[key]}")
    for field, given in options._asdict().items():
        if given is not None and field not in kind.options_taken:
            raise UsageError(f"{option(_KEYWORDS[field])} does not apply to {key}")
    return kind(key, options)
