"""What the user can do about the nodes that a delegate refuses, in terms of their own model."""

from collections.abc import Iterator

from tensorplan.cost.deciders import deciding_inputs
from tensorplan.engines.compilers import DYNAMIC_TENSORS
from tensorplan.ir import Node
from tensorplan.ir.dims import symbols
from tensorplan.ops.control import Branch
from tensorplan.placement.plan import Plan
from tensorplan.placement.support import NEEDS_STATIC_SHAPES
from tensorplan.report import text
from tensorplan.report.hints import quantize_command
from tensorplan.targets.catalog import TARGETS

_NAMES_SHOWN = 4


def cures(plan: Plan) -> Iterator[str]:
    reasons = {fallback.reason: fallback.nodes for fallback in plan.fallbacks}
    for reason in (NEEDS_STATIC_SHAPES, DYNAMIC_TENSORS):
        yield from _for_open_shapes(plan, reasons.get(reason, []))
    floats = [n for why, nodes in reasons.items() if why.endswith("take float32") for n in nodes]
    yield from _for_floats(plan, is_refused=bool(floats) and not plan.is_offloaded)
    branches = (node for node in plan.refused if isinstance(node.spec, Branch))
    deciders = (name for node in branches for name in deciding_inputs(node, plan.loaded.root))
    for name in dict.fromkeys(deciders):
        yield (
            f"Input '{name}' decides a branch. If it never changes, add --value {name}=... and "
            "--rewrite-to-fit, so that what is inside can be offloaded."
        )


def _for_floats(plan: Plan, *, is_refused: bool) -> Iterator[str]:
    model, name = plan.loaded.model, plan.delegate.name
    is_for_tflite = model.dialect.name == "tflite"
    command = quantize_command(model, name) or (is_for_tflite and quantize_command(model, "litert"))
    if is_refused:
        cure = f"quantize the model first: {command}" if command else "it needs an int8 model."
        yield f"{name} computes on integers, so {cure}"
    elif command and name in TARGETS:
        yield f"{name} is built for integers. To quantize the model for it: {command}"


def _for_open_shapes(plan: Plan, nodes: list[Node]) -> Iterator[str]:
    """A dim that is open is an input's, which can be pinned, or one that data decides."""
    facts, inputs = plan.loaded.root.facts, plan.loaded.model.graph.inputs
    tensors = (value for node in nodes for value in (*node.inputs, *node.outputs) if value)
    found = plan.loaded.symbols_in(dim for value in tensors for dim in facts[value].all_dims())
    names = {symbol.name for symbol in found}
    at_fault = [v for v in inputs if any(symbols(dim) & names for dim in facts[v].all_dims())]
    if unranked := [value for value in inputs if nodes and facts[value].shape is None]:
        yield f"Give '{unranked[0].name}' a shape: add --shape {unranked[0].name}=..."
    timed = plan.timed.root.facts  # which has the user's names, where axes share one
    dims = [name for v in at_fault for dim in timed[v].all_dims() for name in sorted(symbols(dim))]
    if dims := list(dict.fromkeys(dims)):
        quoted = text.first_few([f"`{name}`" for name in dims], _NAMES_SHOWN)
        flags = text.first_few([f"--dim {name}=N" for name in dims], _NAMES_SHOWN, " ")
        yield f"For static shapes, pin {quoted}: add {flags}"
    # While inputs are open, a node may have a symbol of its own that pinning them would settle.
    elif deciders := list(dict.fromkeys(symbol.node for symbol in found if symbol.node)):
        shown = text.first_few([str(node) for node in deciders], 2)
        yield (
            f"Data decides the shapes that follow {shown}. Pad them to a fixed size when you "
            "export, or cut the model there with `tensorplan extract`."
        )
