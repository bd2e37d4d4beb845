"""The names of llama.cpp's types of file and of cache."""

from tensorplan.errors import no_such
from tensorplan.generation.precision import NumberFormat

FLOATS = ("f32", "f16", "bf16")
_PURE = ("q8_0", "q6_k", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "iq4_xs", "iq3_s", "iq3_xxs")
_SMALL = ("q2_k", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s", "tq2_0", "tq1_0")
# Each type of file, and the type of most of its tensors.
FILE_TYPES = {
    **{name: name for name in (*FLOATS, *_PURE, *_SMALL)},
    **{f"q{bits}_k_{size}": f"q{bits}_k" for bits in (5, 4, 3) for size in "ms"},
    "q3_k_l": "q3_k",
    "q2_k_s": "q2_k",
    "mxfp4_moe": "mxfp4",
    "iq3_m": "iq3_s",
    "iq3_xs": "iq3_s",
    "iq2_m": "iq2_s",
    "iq2_s": "iq2_xs",
}
USUAL_TYPES = ("f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "iq4_xs", "q3_k_m", "q2_k")
DEFAULT_TYPE = "q4_k_m"  # which llama.cpp and Ollama download, unless they are told otherwise
_CACHE_BITS = {"f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5}
_CACHE_BITS |= {"q4_1": 5, "q4_0": 4.5, "iq4_nl": 4.5}
_DTYPES = {"float32": "f32", "fp32": "f32", "bfloat16": "bf16"}
_DTYPES |= dict.fromkeys(("float16", "fp16", "half"), "f16")
_ALIASES = {"q3_k": "q3_k_m", "q4_k": "q4_k_m", "q5_k": "q5_k_m", "mxfp4": "mxfp4_moe"}


def _spelt(name: str) -> str:
    name = str(name).strip().lower().replace("-", "_")
    return (_DTYPES | _ALIASES).get(name, name)


def is_taken(name: str) -> bool:
    """Whether llama.cpp has this type."""
    return _spelt(name) in FILE_TYPES


def is_its_own(name: str) -> bool:
    """Whether this looks like a type that only llama.cpp has, even if it is mistyped."""
    return str(name).strip().lower().startswith(("q", "iq", "tq", "ud", "mxfp4_"))


def file_type(name: str) -> str:
    if not is_taken(name):
        raise no_such("type of llama.cpp", str(name), FILE_TYPES)
    return _spelt(name)


def cache_type(name: str) -> NumberFormat:
    if (wanted := _spelt(name)) not in _CACHE_BITS:
        raise no_such("type of llama.cpp's cache", str(name), _CACHE_BITS)
    return NumberFormat(wanted, _CACHE_BITS[wanted], 1 if wanted in FLOATS else 32)
