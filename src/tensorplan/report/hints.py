"""The `quantize` command that other reports suggest."""

from tensorplan.analyses.quantized import is_quantized
from tensorplan.errors import command_line
from tensorplan.ir import Model
from tensorplan.targets.catalog import TARGETS


def quantize_command(model: Model, target: str, *flags: str) -> str | None:
    """None unless the model is in floats, and there is such a target that takes it."""
    listing = TARGETS.get(target)
    if not listing or model.dialect.name not in listing.formats or is_quantized(model):
        return None
    words = ["tensorplan", "quantize", model.origin, "--for", target, "--inputs", "SAMPLES", *flags]
    return command_line([*words, "-o", f"quantized{listing.suffix}"])
