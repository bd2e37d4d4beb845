"""Work that nothing needs, and work that is done twice."""

from collections.abc import Hashable

import numpy as np

from tensorplan.ir import Array, Data, DType, Op
from tensorplan.ir.facts import signed
from tensorplan.ops.elementwise import Elementwise
from tensorplan.ops.sources import Constant
from tensorplan.rewrite.rule import Replacement, rule
from tensorplan.rewrite.site import Match, Site

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "equal", "not_equal"}
_SAMPLED_ELEMENTS = 64


@rule(Op, reads_spec=False, minds_effects=True)
def dead_code(site: Site, match: Match[Op]) -> Replacement:
    """Removes nodes and constants that no output depends on."""
    return () if site.is_dead() else None


@rule(Constant, reads_spec=False)
def share_constants(site: Site, match: Match[Constant]) -> Replacement:
    """Keeps one copy of constants that are equal bit for bit."""
    array, output = site.constant(match.output), match.output
    if array is None or output is None or match.result.dtype is DType.STRING:
        return None
    # A sample tells most large tensors apart without reading them.
    sample = array.flat[:: array.size // _SAMPLED_ELEMENTS + 1].tobytes()
    twin = site.twin((match.result.dtype, array.shape, sample, output.quantization))
    other = site.constant(twin.outputs[0]) if twin else None
    if twin is None or other is None:
        return None
    is_same = array.size < _SAMPLED_ELEMENTS or np.array_equal(_bits(array), _bits(other))
    return twin.outputs if is_same else None


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


@rule(Op, reads_spec=False)
def merge_duplicates(site: Site, match: Match[Op]) -> Replacement:
    """Computes the same op on the same inputs once. Random and stateful ops stay apart."""
    node, spec = match.node, match.spec
    if not node.inputs or node.bodies or any(fact.dtype.is_container for fact in match.results):
        return None
    commutes = isinstance(spec, Elementwise) and spec.function in _COMMUTATIVE
    commutes = commutes and match.result.dtype.bits > 0  # adding strings joins them
    inputs = sorted(node.inputs, key=id) if commutes and len(node.inputs) == 2 else node.inputs
    attributes = frozenset((name, _content(item)) for name, item in node.attributes.items())
    outputs = tuple(value and (value.quantization,) for value in node.outputs)
    twin = site.twin((node.domain, node.op, spec, attributes, *inputs, outputs))
    return twin.outputs if twin else None


def _content(attribute: object) -> Hashable:
    if type(attribute) is tuple:
        return tuple(map(_content, attribute))
    return attribute.storage if isinstance(attribute, Data) else signed(attribute)
