"""Strips as ordinary ops: SLICE, PAD and CONCATENATION around copies of the layers."""

from collections.abc import Iterable, Sequence

import numpy as np

from tensorplan.arena.micro.dataflow import constant_ints
from tensorplan.arena.micro.layers import HEIGHT, RANK, WIDTH
from tensorplan.arena.micro.strips import MAX_CONCATENATED, Band, StripOp, Strips
from tensorplan.editing import Editor, NodeBuilder
from tensorplan.formats.tflite.stored import stored_fact
from tensorplan.ir import Cloner, Fact, Model, NativeOp, Operand, Value

_TO_THE_END = -1  # as a size of a SLICE


def in_strips(model: Model, chosen: Iterable[Strips]) -> Model:
    """A copy of the model. The layers' copies read the same weights."""
    cloner = Cloner()
    model = cloner.model(model)
    builder, editor = _StripBuilder(model, cloner), Editor([model.graph])
    for strips in chosen:
        originals = [cloner.nodes[layer.node] for layer in strips.region.layers]
        start, result = len(builder.nodes), builder.build_strips(strips)
        editor.insert(builder.nodes[start:], beside=originals[-1])
        editor.transfer_output(cloner.values[strips.region.output], result)
        for node in originals:
            editor.erase(node)
    editor.close()
    graph = model.graph
    graph.initializers += builder.constants
    graph.drop_unread_constants()
    for value in graph.inputs:  # the strips hold only at the stored sizes
        value.open_axes = ()
    return model


class _StripBuilder(NodeBuilder):
    def __init__(self, model: Model, cloner: Cloner) -> None:
        super().__init__(model.dialect, {})
        self._cloner, self._prefix, self._axis = cloner, "", HEIGHT
        self._settings: dict[tuple[int, ...], Value | None] = {}

    def value_name(self, role: str) -> str:
        return f"{self._prefix}{super().value_name(role)}"

    def build_strips(self, strips: Strips) -> Value:
        self._axis, all_steps = strips.region.axis, strips.steps() or []
        made: list[dict[Band, Value]] = [{} for _ in all_steps]
        numbered = [(number, step) for number, steps in enumerate(all_steps) for step in steps]
        # The consumed input is sliced first, so that each strip frees its own rows of it.
        for number, step in sorted(numbered, key=lambda n: not strips.region.takes_from(n[1])):
            self._prefix, own = f"strip{number + 1}/", made[number]
            inputs = [own.get(band) or self._cloner.values[band.value] for band in step.inputs]
            own[step.output] = self._step(step, inputs)
        pieces = [own[steps[-1].output] for own, steps in zip(made, all_steps, strict=True)]
        self._prefix = "strips/"
        while len(pieces) > 1:
            pieces[:MAX_CONCATENATED] = [self._joined(pieces[:MAX_CONCATENATED])]
        return pieces[0]

    def _step(self, step: StripOp, inputs: Sequence[Value]) -> Value:
        band, layer = step.output, step.layer
        fact = stored_fact(band.value).with_dim(self._axis, band.rows.length)
        if step.kind == "slice":
            begin, size = [0] * RANK, [_TO_THE_END] * RANK
            begin[self._axis] = band.rows.start - step.inputs[0].rows.start
            size[self._axis] = band.rows.length
            op = NativeOp("SLICE", [inputs[0], self._setting(begin), self._setting(size)])
        elif step.kind == "pad":
            across, (width, *_, before, after) = HEIGHT + WIDTH - self._axis, layer.across
            fact, pads = fact.with_dim(across, before + width + after), [0] * 2 * RANK
            pads[2 * across : 2 * across + 2] = before, after
            op = NativeOp("PAD", [inputs[0], self._paddings(pads, step)])
        else:
            return self._layer(step, inputs, fact)
        return self.native(op, [fact], like=band.value)[0]

    def _layer(self, step: StripOp, inputs: Sequence[Value], fact: Fact) -> Value:
        layer, node = step.layer, step.layer.node
        bands = dict(zip(layer.cut, inputs, strict=True))
        operands: list[Operand] = [v and bands.get(v, self._cloner.values[v]) for v in node.inputs]
        attributes = node.attributes
        if layer.is_pad:
            operands[1] = self._paddings(list(constant_ints(node, 1) or ()), step)
        elif step.padding:
            attributes = {**attributes, "padding": "VALID"}
        (output,) = self.native(NativeOp(node.op, operands, attributes), [fact], like=layer.output)
        if attributes is node.attributes:  # so that it keeps its version, and options we lack
            self.nodes[-1].source = node.source
        return output

    def _joined(self, pieces: Sequence[Value]) -> Value:
        rows = sum(self.fact(piece).static_shape[self._axis] for piece in pieces)
        op = NativeOp("CONCATENATION", pieces, {"axis": self._axis})
        return self.native(op, [self.fact(pieces[0]).with_dim(self._axis, rows)], like=pieces[0])[0]

    def _paddings(self, pads: list[int], step: StripOp) -> Value | None:
        pads[2 * self._axis : 2 * self._axis + 2] = step.padding or (0, 0)
        return self._setting(pads, (RANK, 2))

    def _setting(self, numbers: Sequence[int], shape: tuple[int, ...] = (RANK,)) -> Value | None:
        """Equal settings are one constant, as every tensor costs persistent bytes."""
        if (key := tuple(numbers)) not in self._settings:
            self._settings[key] = self.value(np.array(numbers, np.int32).reshape(shape))
        return self._settings[key]
