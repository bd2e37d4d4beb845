"""Seeded faults in real models, with all names changed: does `compare` put the right node first?

python -m benchmarks.compare_faults [SEED [FAULTS]]
"""

import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np

import corpus
import tensorplan
from benchmarks.harness import print_table
from tensorplan.errors import TensorplanError
from tensorplan.evaluation.metrics import relative_distance
from tensorplan.evaluation.samples import seeded_samples
from tensorplan.formats.scratch import written
from tensorplan.inference import Pins
from tensorplan.ir import ArrayData, Cloner, Node, Op, Value
from tensorplan.ops.conv import Convolution
from tensorplan.ops.matmul import MatMul

LEAST_EFFECT = 1e-3  # a change that moves no output by this much is no fault, and is drawn again
TEXT = {"shapes": dict.fromkeys(corpus.MODELS["minilm"].inputs, (1, 16))}
PINS = {
    "ocr-det": {"shapes": {"x": (1, 3, 64, 64)}},
    "minilm": TEXT | {"values": corpus.MODELS["minilm"].values},
}
# The reference, and the model that is spoilt. A + marks the optimized file, whose nodes are fused.
PAIRS = [
    ("ocr-cls", "ocr-cls"),
    ("face-detection", "face-detection"),
    ("ocr-cls", "ocr-cls+"),
    ("tiny-vww", "tiny-vww"),
    ("basic-pitch-onnx", "basic-pitch-tflite"),
    ("ocr-det", "ocr-det+"),
    ("tiny-kws", "tiny-kws"),
    ("face-detection", "face-detection+"),
    ("basic-pitch-tflite", "basic-pitch-onnx"),
    ("minilm", "minilm+"),
    ("minilm", "minilm-int8"),
]
OTHER_OPS = {
    "Add": "Sub",
    "Mul": "Add",
    "Relu": "Tanh",
    "Sigmoid": "Tanh",
    "Erf": "Tanh",
    "HardSigmoid": "Sigmoid",
    "GlobalAveragePool": "GlobalMaxPool",
    "Neg": "Abs",
    "ADD": "SUB",
    "RELU": "TANH",
    "LOGISTIC": "TANH",
    "MAX_POOL_2D": "AVERAGE_POOL_2D",
}
OTHER_ATTRIBUTES = {
    "BatchNormalization": {"epsilon": 0.1},
    "LayerNormalization": {"epsilon": 0.1},
    "HardSigmoid": {"alpha": 1 / 6},
    "Softmax": {"axis": 1},
    "Resize": {"mode": "linear"},
    "Pad": {"mode": "edge"},
    "CONV_2D": {"fused_activation_function": "RELU6"},
    "DEPTHWISE_CONV_2D": {"fused_activation_function": "RELU6"},
}


@cache
def model_named(name):
    if name.endswith("+"):
        return tensorplan.optimize(model_named(name[:-1]), verify=False).model
    return tensorplan.load(corpus.MODELS[name].path)


def stored_operand(node, position):
    """The stored tensor that a node reads, also where a Dequantize comes between."""
    value = node.inputs[position] if position < len(node.inputs) else None
    while value and value.producer and value.producer.op == "DEQUANTIZE":
        value = value.producer.inputs[0]
    return value if value and value.data and value.data.size > 1 else None


def edit_operand(model, node, position, change):
    value = stored_operand(node, position) if isinstance(node.spec, Convolution | MatMul) else None
    readers = [each for each in model.graph.nodes if value in each.inputs]
    if not value or readers[1:] or (array := change(value.data.array())) is None:
        return None
    if value.data.dtype.is_integer:
        limits = np.iinfo(value.data.dtype.numpy)
        array = np.clip(np.rint(array), limits.min, limits.max)
    value.data = ArrayData(np.ascontiguousarray(array, value.data.dtype.numpy))
    if value.producer:  # a Constant node
        value.producer.attributes, value.producer.source = {"value": value.data}, None
    return node


def rebuilt(model, node, op, attributes):
    if (op, {**node.attributes, **attributes}) == (node.op, dict(node.attributes)):
        return None
    node.attributes = (
        attributes
        if op != node.op and node.op == "HardSigmoid"
        else {**node.attributes, **attributes}
    )
    node.op, node.source = op, None
    node.spec = model.dialect.bind(node)
    return node


def other_weights(model, node, random):
    return edit_operand(
        model, node, 1, lambda x: x + random.normal(0, 0.5 * x.astype(float).std(), x.shape)
    )


def transposed(model, node, random):
    def change(x):
        return x.swapaxes(*[a for a in range(x.ndim) if x.shape[a] > 1][-2:]).reshape(x.shape)

    return edit_operand(model, node, 1, lambda x: change(x) if x.squeeze().ndim > 1 else None)


def wrong_scale(model, node, random):
    factor = random.choice([0.125, 0.5, 2, 8])
    weights = stored_operand(node, 1)
    if node.op == "MatMulInteger":  # its scale is applied further on
        (cast,) = (n for n in model.graph.nodes if node.outputs[0] in n.inputs)
        (scaling,) = (n for n in model.graph.nodes if cast.outputs[0] in n.inputs)
        scale = scaling.inputs[1].producer.inputs[1]
        scale.data = ArrayData(np.asarray(scale.data.array() * np.float32(factor)))
        return node
    if weights and weights.quantization:
        scales = tuple(scale * factor for scale in weights.quantization.scales)
        weights.quantization = weights.quantization._replace(scales=scales)
        return node
    return edit_operand(model, node, 1, lambda x: x * factor if x.dtype.kind == "f" else None)


def shifted(model, node, random):
    """A convolution's padding goes to one end, or else its filter moves by one place."""
    pads = node.attributes.get("pads", ())
    if node.op == "Conv" and len(pads) == 4 and pads[1]:
        return rebuilt(model, node, "Conv", {"pads": (pads[0], pads[1] - 1, pads[2], pads[3] + 1)})
    return edit_operand(model, node, 1, lambda x: np.roll(x, 1, int(np.argmax(x.shape))))


def lost_bias(model, node, random):
    return edit_operand(model, node, 2, lambda x: np.zeros_like(x) if x.any() else None)


def other_attribute(model, node, random):
    return rebuilt(model, node, node.op, OTHER_ATTRIBUTES.get(node.op, {}))


def other_op(model, node, random):
    value = node.outputs[0]
    is_on_data = any(x and x.producer and x.producer.inputs and not x.data for x in node.inputs)
    if is_on_data and not value.quantization:
        return rebuilt(model, node, OTHER_OPS.get(node.op, node.op), {})
    return None


def clipping(model, node, random):
    """A new node cuts a product's result off at -1 and 1."""
    value, graph = node.outputs[0], model.graph
    if node.op not in ("Conv", "MatMul", "Gemm", "CONV_2D") or value.quantization:
        return None
    node.outputs[0] = whole = replace(value, name="whole", source=None)
    if model.dialect.name == "onnx":
        limits = [Value(f"limit{x}", data=ArrayData(np.array(x, np.float32))) for x in (-1, 1)]
        graph.initializers += limits
        value.producer = Node("", "Clip", "", [whole, *limits], [value], {}, Op())
    else:
        value.producer = Node("", "RELU_N1_TO_1", "", [whole], [value], {}, Op())
    value.producer.spec = model.dialect.bind(value.producer)
    graph.nodes.insert(graph.nodes.index(node) + 1, value.producer)
    return value.producer


def not_a_number(model, node, random):
    def change(x):
        return np.where(np.arange(x.size).reshape(x.shape) == random.integers(x.size), np.nan, x)

    return edit_operand(model, node, 1, lambda x: change(x) if x.dtype.kind == "f" else None)


KINDS = [
    *(other_weights, transposed, wrong_scale, shifted, lost_bias),
    *(other_attribute, other_op, clipping, not_a_number),
]


def rename(model, random):
    items = [*model.graph.values(), *model.graph.nodes]
    for item, number in zip(items, random.permutation(len(items)), strict=True):
        item.name = f"n{number}"
        if isinstance(item, Value):
            item.alias = None
    model.graph.source = None


def by_place(outputs):
    return {str(place): array for place, array in enumerate(outputs.values())}


def spoilt(name, kind, feeds, random):
    """A copy with one fault that changes its outputs, and the faulty node's result."""
    original = model_named(name)
    expected = by_place(tensorplan.run(original, feeds))
    model, trials = replace(Cloner().model(original), path=None), 0
    for position in random.permutation(len(original.graph.nodes)):
        if not (node := kind(model, model.graph.nodes[position], random)):
            continue
        rename(model, random)
        try:
            found = tensorplan.run(
                model, dict(zip([x.name for x in model.graph.inputs], feeds.values(), strict=True))
            )
        except TensorplanError:
            found = expected
        if relative_distance(expected, by_place(found)) > LEAST_EFFECT:
            return model, node
        if (trials := trials + 1) == 4:
            break
        model = replace(Cloner().model(original), path=None)
    return None, None


def main(seed=2, faults=108):
    random, ranks, causes = (
        np.random.default_rng(seed),
        {kind: [] for kind in KINDS},
        {kind: Counter() for kind in KINDS},
    )
    firsts = 0
    for (reference, name), kind in zip(cycle(PAIRS), cycle(KINDS)):
        if len(ranks[kind]) * len(KINDS) >= faults:
            if all(len(found) * len(KINDS) >= faults for found in ranks.values()):
                break
            continue
        pins = PINS.get(reference, corpus.MODELS[reference].pins)
        feeds = sample(model_named(name), model_named(reference), pins, random)
        model, node = spoilt(name, kind, feeds, random)
        if model is None:
            continue
        own = dict(
            zip([x.name for x in model_named(reference).graph.inputs], feeds.values(), strict=True)
        )
        with written(model) as path:  # so that nothing but the file tells of the fault
            wanted = tensorplan.load(path).graph.nodes[model.graph.nodes.index(node)].label
            result = tensorplan.compare(corpus.MODELS[reference].path, path, inputs=own)
        blamed = [layer.node for layer in result.layers] if not result.agrees else []
        ranks[kind].append(rank := blamed.index(wanted) + 1 if wanted in blamed else np.inf)
        first = result.first_divergence
        causes[kind][first.cause if first else "none"] += 1
        firsts += bool(first and first.node == wanted)
        if rank > 1 or not first or first.node != wanted or result.divergences[1:]:
            print(
                f"{name}, {kind.__name__} in {node}: rank {rank} of "
                f"{len(result.divergences)}; {first}",
                flush=True,
            )
    rows = [
        [
            kind.__name__.replace("_", " "),
            len(found),
            sum(r == 1 for r in found),
            sum(r <= 3 for r in found),
            ", ".join(f"{cause} {count}" for cause, count in causes[kind].most_common()),
        ]
        for kind, found in ranks.items()
    ]
    total = ["all", *(sum(row[at] for row in rows) for at in (1, 2, 3)), ""]
    print_table(["Fault", "Seeded", "Ranked first", "Among three", "Causes named"], [*rows, total])
    print(f"Seed {seed}. It is the first divergence for {firsts} of {total[1]}.")


def sample(model, reference, pins, random):
    """In the order of the model's inputs."""
    shapes = [
        pins.get("shapes", {}).get(x.name) or x.declared.shape for x in reference.graph.inputs
    ]
    values = {
        y.name: pins["values"][x.name]
        for x, y in zip(reference.graph.inputs, model.graph.inputs, strict=True)
        if x.name in pins.get("values", ())
    }
    own = Pins(dict(zip([x.name for x in model.graph.inputs], shapes, strict=True)), {}, values)
    drawn = seeded_samples(model, own).fitted
    return drawn[random.integers(len(drawn))]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
