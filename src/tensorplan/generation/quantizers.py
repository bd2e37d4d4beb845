"""What a checkpoint's settings say of each weight, read as vLLM and transformers read them."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from tensorplan.errors import UsageError, option
from tensorplan.formats.pytorch.checkpoint import Parameter
from tensorplan.generation.names import spellings
from tensorplan.generation.precision import NumberFormat

Settings: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[[Parameter], NumberFormat | None]  # None leaves a weight as it is

_FP8, _MXFP8 = NumberFormat.named("fp8"), NumberFormat("fp8", 8 + 8 / 32, 32)
_MXFP4, _NVFP4 = NumberFormat.named("mxfp4"), NumberFormat.named("nvfp4")
_EXEMPTIONS = (
    *("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "exclude"),
    "llm_int8_skip_modules",
)
_SCALE_BITS = 16
_MOST_REPEATS, _MOST_GROUPS = 5, 12  # in a checkpoint's regular expression


class QuantizerLayout(NamedTuple):
    method: str
    precision_of: Rule
    cache: NumberFormat | None = None


def quantization_of(settings: Settings) -> QuantizerLayout:
    method = _method(settings)
    try:
        if method not in _READERS:
            raise _UnknownError("quant_method", method)
        return QuantizerLayout(method, _guarded(_READERS[method](settings)), _cache(settings))
    except _MISREADINGS as error:
        raise _unreadable(error) from error


class _UnknownError(ValueError):
    def __init__(self, key: str, setting: object) -> None:
        super().__init__(f"`{key}` is {setting!r:.60}, whose size is not known")


_MISREADINGS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, re.error)


def _unreadable(error: Exception) -> UsageError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return UsageError(
        f"cannot size its weights from its settings of quantization: {cause}. Put its "
        f"safetensors files beside it, or give their precision with {option('weights')}"
    )


def _guarded(rule: Rule) -> Rule:
    def guarded(weight: Parameter) -> NumberFormat | None:
        try:
            return rule(weight)
        except _MISREADINGS as error:
            raise _unreadable(error) from error

    return guarded


def _method(settings: Settings) -> str:
    method = str(settings.get("quant_method") or "").lower()
    if method.startswith("modelopt") or settings.get("quant_algo"):
        return "modelopt"
    if not method and settings.keys() & {"load_in_4bit", "load_in_8bit"}:
        return "bitsandbytes"
    if not method and "config_groups" in settings:
        return "compressed-tensors"
    return {"auto_round": "auto-round", "compressed_tensors": "compressed-tensors"}.get(
        method, method
    )


def _cache(settings: Settings) -> NumberFormat | None:
    match settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo"):
        case None | "none" | "NONE":
            return None
        case "FP8" | "fp8" | {"num_bits": 8, "type": "float"}:
            return _FP8
        case "NVFP4" | "nvfp4" | {"num_bits": 4, "type": "float"}:
            return _NVFP4
        case other:
            raise _UnknownError("kv_cache_scheme", other)


@lru_cache(maxsize=1024)
def _expression(pattern: str) -> re.Pattern[str]:
    """Refuses the kinds whose matching can take exponential time, even on a module's name."""
    plain = re.sub(r"\\.|\[[^]]*]", "x", pattern)
    parts = [plain] if "(" in plain else plain.split("|")
    repeats = max(part.count("*") + part.count("+") + part.count("{") for part in parts)
    if re.search(r"\)[*+{]", plain) or repeats > _MOST_REPEATS or plain.count("(") > _MOST_GROUPS:
        raise ValueError(f"the expression {pattern!r:.60} repeats too much to be matched safely")
    return re.compile(pattern)


def _matches(weight: Parameter, patterns: Iterable[str]) -> bool:
    """A pattern is `re:` and an expression, or names whole parts of a module's path, with globs."""
    names = spellings(weight)
    for pattern in patterns:
        if pattern.startswith("re:"):
            found = any(_expression(pattern[3:]).match(name) for name in names)
        elif ".*" in pattern.replace(".*.", "").removesuffix(".*") or "\\" in pattern:
            found = any(_expression(pattern).fullmatch(name) for name in names)
        elif "*" in pattern:
            found = any(fnmatchcase(f".{name}.", f"*.{pattern.strip('.')}.*") for name in names)
            found |= any(fnmatchcase(name, pattern) for name in names)
        else:
            found = any(f".{pattern.strip('.')}." in f".{name}." for name in names)
        if found:
            return True
    return False


def _exemptions(settings: Settings) -> list[str]:
    lists = [settings[key] for key in _EXEMPTIONS if settings.get(key)]
    if wrong := [found for found in lists if not isinstance(found, list)]:
        raise ValueError(f"the modules to skip must be a list, not {wrong[0]!r:.40}")
    return [pattern for found in lists for pattern in found]


def _layers_in(precision: NumberFormat | None, settings: Settings) -> Rule:
    """All the layers' matrices, but for those that the settings exempt."""
    exempt = _exemptions(settings)
    return lambda w: precision if w.is_in_layer and not _matches(w, exempt) else None


def _integers(bits: int, group: int | None, *, has_zeros: bool) -> NumberFormat:
    """With a scale for each group of weights. No group, or -1, is a scale for each row."""
    if bits not in range(1, 9):
        raise _UnknownError("bits", bits)
    if not group or group < 0:
        return NumberFormat(f"int{bits}", bits)
    return NumberFormat(
        f"int{bits}", bits + (_SCALE_BITS + (bits if has_zeros else 0)) / group, group
    )


def _fp8(settings: Settings) -> Rule:
    block = (settings.get("weight_block_size") or [1])[-1]
    precision = _MXFP8 if block == _MXFP8.group else _FP8._replace(group=block)
    rule = _layers_in(precision, settings)
    experts = settings.get("store_dtype") or settings.get("expert_dtype") or "fp8"
    if experts not in ("fp8", "fp4", "mxfp4"):
        raise _UnknownError("expert_dtype", experts)
    return lambda w: rule(w) and (_MXFP4 if w.kind == "experts" and "fp4" in experts else precision)


def _awq(settings: Settings) -> Rule:
    group = settings.get("group_size") or settings.get("q_group_size", 128)
    precision = _integers(settings.get("bits") or settings.get("w_bit", 4), group, has_zeros=True)
    exempt = _exemptions(settings)

    def rule(weight: Parameter) -> NumberFormat | None:
        is_exempt = any(part in name for name in spellings(weight) for part in exempt)
        return precision if weight.is_in_layer and not is_exempt else None

    return rule


def _gptq(settings: Settings) -> Rule:
    """The first expression in `dynamic` that matches a module skips it, or changes its settings."""
    listed = settings.get("modules_in_block_to_quantize") or []
    only = [name for item in listed for name in ([item] if isinstance(item, str) else item)]
    exempt = _exemptions(settings)

    def rule(weight: Parameter) -> NumberFormat | None:
        if weight.kind == "head":
            is_quantized = bool(settings.get("lm_head"))
        else:
            is_quantized = weight.is_in_layer and (not only or _matches(weight, only))
        if not is_quantized or _matches(weight, exempt):
            return None
        own = settings
        for pattern, changes in (settings.get("dynamic") or {}).items():
            if _matches(weight, [f"re:{pattern.removeprefix('-:').removeprefix('+:')}"]):
                if pattern.startswith("-:"):
                    return None
                own = {**settings, **changes}
                break
        return _integers(own["bits"], own.get("group_size", 128), has_zeros=True)

    return rule


def _auto_round(settings: Settings) -> Rule:
    blocks = settings.get("block_name_to_quantize") or []
    blocks = blocks.split(",") if isinstance(blocks, str) else blocks
    exceptions = settings.get("extra_config") or {}

    def rule(weight: Parameter) -> NumberFormat | None:
        changes = next((exceptions[n] for n in spellings(weight) if n in exceptions), None)
        if changes is None:
            patterns = (key for key in exceptions if re.search(r"[*\\[(]", key))
            changes = next((exceptions[p] for p in patterns if _matches(weight, [f"re:{p}"])), None)
        is_usual = weight.is_in_layer and (not blocks or _matches(weight, blocks))
        own = {**settings, **(changes or {})}
        if not (is_usual or changes) or own["bits"] >= 16:
            return None
        match own.get("data_type", "int"), own["bits"]:
            case str(kind), _ if kind.startswith("int"):
                return _integers(own["bits"], own.get("group_size", 128), has_zeros=True)
            case str(kind), 4 | 8 as bits if kind.startswith(("mx_fp", "nv_fp")):
                return _MXFP8 if bits == 8 else _MXFP4 if kind.startswith("mx") else _NVFP4
        raise _UnknownError("data_type", own["data_type"])

    return rule


def _bitsandbytes(settings: Settings) -> Rule:
    """A float32 scale for each 64 weights, or a byte if the scales are quantized too."""
    scale_bits = 8 + 32 / 256 if settings.get("bnb_4bit_use_double_quant") else 32
    precision = NumberFormat("int4", 4 + scale_bits / 64, 64)
    is_4bit = settings.get("load_in_4bit") or settings.get("_load_in_4bit")
    return _layers_in(precision if is_4bit else NumberFormat.named("int8"), settings)


def _compressed_tensors(settings: Settings) -> Rule:
    """A module's own name comes before an expression, and that before its class."""
    if (sparse := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise _UnknownError("sparsity_config.format", sparse)
    targets = {
        target: _scheme(group["weights"]) if group.get("weights") else None
        for group in (settings.get("config_groups") or {}).values()
        for target in group.get("targets") or ["Linear"]
    }
    expressions, exempt = [key for key in targets if key.startswith("re:")], _exemptions(settings)

    def rule(weight: Parameter) -> NumberFormat | None:
        if weight.kind == "other" or _matches(weight, exempt):
            return None
        matching = (key for key in expressions if _matches(weight, [key]))
        keys = [*spellings(weight), *matching]
        keys.append("Embedding" if weight.kind == "embedding" else "Linear")
        return next((targets[key] for key in keys if key in targets), None)

    return rule


def _scheme(weights: Settings) -> NumberFormat:
    bits, group = weights["num_bits"], weights.get("group_size")
    match weights.get("type", "int"), bits:
        case "int", _:
            return _integers(bits, group, has_zeros=not weights.get("symmetric", True))
        case "float", 8:
            block = (weights.get("block_structure") or [1])[-1]
            return _MXFP8 if group == _MXFP8.group else _FP8._replace(group=block)
        case "float", 4:
            return _MXFP4 if group == _MXFP4.group else _NVFP4
    raise _UnknownError("weights", weights)


def _modelopt(settings: Settings) -> Rule:
    if settings.get("quant_algo") != "MIXED_PRECISION":
        return _layers_in(_algorithm(settings), settings)
    listed = {name: _algorithm(own) for name, own in settings["quantized_layers"].items()}
    return lambda weight: next((listed[n] for n in spellings(weight) if n in listed), None)


def _algorithm(settings: Settings) -> NumberFormat | None:
    if settings["quant_algo"] is None:  # only the cache is quantized
        return None
    name = str(settings["quant_algo"]).upper()
    for part, precision in {"NVFP4": _NVFP4, "MXFP4": _MXFP4, "MXFP8": _MXFP8}.items():
        if part in name:
            return precision
    if name.startswith("FP8"):
        return _FP8._replace(group=128 if "_PB" in name else 1)
    if name.startswith(("INT4", "W4A")):
        return _integers(4, settings.get("group_size") or 128, has_zeros=False)
    if name.startswith(("INT8", "W8A")):
        return NumberFormat.named("int8")
    raise _UnknownError("quant_algo", name)


def _mlx(settings: Settings) -> Rule:
    """MLX quantizes the tables too. A module may have settings of its own, or `false`."""

    def rule(weight: Parameter) -> NumberFormat | None:
        names = (name.replace(".experts.0.", ".switch_mlp.") for name in spellings(weight))
        own = next((settings[name] for name in names if name in settings), True)
        if weight.kind == "other" or own is False:
            return None
        own = settings if own is True else own
        mode, group = own.get("mode", "affine"), own.get("group_size", 64)
        if mode == "affine":  # a scale and a bias for each group
            precision = _integers(own["bits"], group, has_zeros=False)
            precision = precision._replace(bits=precision.bits + _SCALE_BITS / group)
        elif mode in (formats := {"mxfp4": _MXFP4, "nvfp4": _NVFP4, "mxfp8": _MXFP8}):
            precision = formats[mode]
        else:
            raise _UnknownError("mode", mode)
        return None if weight.shape[-1] % precision.group else precision

    return rule


_READERS: dict[str, Callable[[Settings], Rule]] = {
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp8": lambda settings: _layers_in(_MXFP8, settings),
    "mxfp4": lambda settings: _layers_in(_MXFP4, settings),
    "nvfp4": lambda settings: _layers_in(_NVFP4, settings),
    "awq": _awq,
    "gptq": _gptq,
    "auto-round": _auto_round,
    "bitsandbytes": _bitsandbytes,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "mlx": _mlx,
}
