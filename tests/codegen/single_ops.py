"""Seeded models of one fused, quantized or indexing op each, in its many forms."""

import numpy as np
from onnx import helper

from tests.codegen.networks import SIZES, Network

MICROSOFT = {"domain": "com.microsoft"}


class SingleOp(Network):
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.arrays, self.rank = [], [], {}, 2
        self.inputs = []
        self.batch, self.length = self.pick(1, 2, 3), self.pick(*SIZES[:10])
        kinds = [self.einsum, self.top_k, self.scatter, self.fused_attention, self.rotary]
        kinds += [
            self.padded_attention,
            self.fused,
            self.embed,
            self.on_codes,
            self.product_on_codes,
        ]
        kinds[seed % len(kinds)]()

    def given(self, array, open_axes=(0,)):
        """An input. One of its dims is open, half of the time."""
        name, is_open = f"x{len(self.arrays)}", self.pick(0, 1)
        dims = [
            f"n{d}" if is_open and at in open_axes and d > 1 else d
            for at, d in enumerate(array.shape)
        ]
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, dtype, dims))
        self.arrays[name] = array
        return name

    def floats(self, *shape):
        return self.given(self.weight(*shape))

    def maybe(self, operand):
        return self.pick("", operand)

    def more_outputs(self, *wanted):
        self.nodes[-1].output.extend(
            f"more{at}" if is_so else "" for at, is_so in enumerate(wanted)
        )

    def einsum(self):
        sizes = {name: self.pick(1, 2, 3, 5, 17) for name in "abcde"}
        terms = [
            "".join(
                self.random.choice([*sizes], self.pick(1, 2, 3, 4), bool(self.pick(0, 0, 0, 1)))
            )
            for _ in range(self.pick(1, 2, 2, 2, 3))
        ]
        kept = "".join(
            n for n in self.random.permutation(sorted({*"".join(terms)})) if self.pick(0, 1, 1)
        )
        lead, dots = self.pick(((), ""), ((2,), "..."))
        arrays = [self.weight(*lead, *map(sizes.get, term)) for term in terms]
        operands = [
            self.given(x) if at == 0 or self.pick(0, 1) else x for at, x in enumerate(arrays)
        ]
        equation = ",".join(dots + term for term in terms) + self.pick("", f"->{dots}{kept}")
        self.op("Einsum", *operands, equation=equation)

    def top_k(self):
        x, axis = np.round(self.weight(self.batch, self.pick(*SIZES), 5) * 3), self.pick(0, 1, -1)
        x[x > 4], x[x < -4] = np.inf, -np.inf
        count = np.int64([min(self.pick(1, 2, 5), x.shape[axis])])
        self.op("TopK", self.given(x), count, axis=axis, largest=self.pick(0, 1))
        self.more_outputs(True)

    def scatter(self):
        shape, count = (self.pick(3, 4), 5, self.pick(*SIZES)), self.pick(1, 2, 3)
        x = self.op("Neg", self.floats(*shape))
        if self.pick(0, 1):
            axis = self.pick(0, 1, -1)
            at = self.random.integers(-shape[axis], shape[axis], (count, 2, shape[2]))
            y = self.op("ScatterElements", x, self.given(at), self.floats(*at.shape), axis=axis)
        else:
            depth = self.pick(1, 2, 3)
            places = self.random.permutation(np.prod(shape[:depth]))[:count]
            at = np.stack(np.unravel_index(places, shape[:depth]), 1) - self.pick(0, shape[:depth])
            y = self.op("ScatterND", x, self.given(at), self.floats(count, *shape[depth:]))
        self.op("Sub", y, x)

    def fused_attention(self):
        shared, each, depth, width = (self.pick(*n) for n in ((1, 2), (1, 3), SIZES, SIZES))
        heads, keys, past = shared * each, self.pick(self.length, 9), self.pick(0, 0, 5)
        forms = (heads, self.length, depth), (shared, keys, depth), (shared, keys, width)
        settings = {"is_causal": self.pick(0, 1), "softcap": self.pick(0.0, 0.0, 2.0)}
        settings |= self.pick({}, {"scale": 0.1})
        if self.pick(0, 1):
            qkv = [self.given(self.weight(self.batch, *form), (0, 2)) for form in forms]
        else:
            qkv = [self.given(self.weight(self.batch, n, h * d), (0, 1)) for h, n, d in forms]
            settings |= {"q_num_heads": heads, "kv_num_heads": shared}
        mask = self.weight(*self.pick((), (self.batch, 1), (1, heads)), self.length, past + keys)
        mask = self.maybe(self.given(self.pick(mask, mask > 0), ()))
        cache = [self.floats(self.batch, shared, past, d) for d in (depth, width) if past]
        self.op("Attention", *qkv, mask, *cache, **settings)
        self.more_outputs(*map(bool, cache))

    def rotary(self):
        heads, half, rest = self.pick(1, 3), self.pick(1, 4, 9), self.pick(0, 2)
        width, rows = 2 * half + rest, (self.batch, self.length)
        x = self.floats(*self.pick((*rows, heads * width), (self.batch, heads, self.length, width)))
        positions = self.maybe(self.given(self.random.integers(20, size=rows)))
        tables = self.weight(2, *((20,) if positions else rows), half)
        settings = {"interleaved": self.pick(0, 1), "rotary_embedding_dim": 2 * half if rest else 0}
        self.op("RotaryEmbedding", x, *tables, positions, num_heads=heads, **settings)

    def padded_attention(self):
        heads, rows = self.pick(1, 3), (self.batch, self.length)
        sizes = [heads * n for n in [self.pick(*SIZES[:10])] * 2 + [self.pick(*SIZES[:10])]]
        masks = (
            self.random.integers(2, size=rows),
            self.random.integers(self.length, size=rows[0]) + 1,
        )
        (mask := np.int32(self.pick(*masks)))[..., 0] = 1
        mask = self.maybe(self.given(mask, ()))
        addends = self.maybe(self.weight(1, heads, self.length, self.length))
        settings = MICROSOFT | {"num_heads": heads} | self.pick({}, {"scale": 0.1})
        if self.pick(0, 1):
            qkv = [self.given(self.weight(*rows, size), (1,)) for size in sizes]
            biases = self.maybe(self.weight(sum(sizes)))
            self.op("MultiHeadAttention", *qkv, biases, mask, addends, **settings)
        else:
            x, weights = (
                self.given(self.weight(*rows, 7), (1,)),
                self.weight(7, sum(sizes), terms=7),
            )
            operands = x, weights, self.weight(sum(sizes)), mask, "", addends
            self.op("Attention", *operands, qkv_hidden_sizes=sizes, **settings)

    def fused(self):
        width = self.pick(*SIZES[3:])
        x, vector = self.floats(self.batch, self.length, width), self.weight(width)
        activation = {"activation": self.pick("Relu", "Tanh", "Sigmoid")}
        skip, matrix = self.floats(self.batch, self.length, width), self.weight(3, width)
        op, operands, settings = self.pick(
            ("Gelu", [x], {}),
            ("BiasGelu", [x, vector], {}),
            ("FastGelu", [x, self.maybe(vector)], {}),
            ("QuickGelu", [x], self.pick({}, {"alpha": 0.7})),
            (
                "LpNormalization",
                [x],
                {"domain": "", "p": self.pick(1, 2), "axis": self.pick(1, -1)},
            ),
            ("FusedMatMul", [x, skip], {"alpha": 0.3, self.pick("transA", "transB"): 1}),
            ("FusedGemm", [self.floats(2, width), matrix, vector[:3]], {"transB": 1, **activation}),
            ("FusedConv", [x, self.weight(4, self.length, 3), vector[:4]], activation),
            ("SkipLayerNormalization", [x, skip, vector, *map(self.maybe, matrix[:2])], {}),
            ("SkipSimplifiedLayerNormalization", [x, skip, vector, self.maybe(matrix[0])], {}),
        )
        self.op(op, *operands, **MICROSOFT | settings)
        self.more_outputs(*[False, False, True] if op.startswith("Skip") else ())

    def embed(self):
        ids, segments, mask, places = (
            self.given(np.int32(self.random.integers(n, size=(self.batch, self.length))))
            for n in (9, 2, 2, 20)
        )
        segments, width = self.maybe(segments), self.pick(*SIZES[5:])
        tables = self.weight(9, width), self.weight(20, width), segments and self.weight(2, width)
        operands = ids, segments, *tables, *self.weight(2, width), mask, self.maybe(places)
        self.op("EmbedLayerNormalization", *operands, **MICROSOFT)
        self.more_outputs(True, True)

    def codes(self, dtype, *shape, channels=()):
        """Integers, a scale and a zero point."""
        middle = 128 if dtype is np.uint8 else 0
        scale = np.float32(self.random.uniform(0.01, 0.03, channels))
        zero = np.full(channels, middle + self.pick(0, 0, -9), dtype)
        return dtype(self.random.integers(-60, 60, shape) + middle), scale, zero

    def on_codes(self):
        dtype, shape = self.pick(np.uint8, np.int8), (self.batch, self.pick(*SIZES), 6, 5)
        a, b, (_, *y) = (
            (self.given(x), *rest) for x, *rest in (self.codes(dtype, *shape) for _ in "aby")
        )
        window = {
            "kernel_shape": [3, 2],
            "pads": [1, 0, 1, 1],
            "count_include_pad": self.pick(0, 1),
        }
        op, operands, settings = self.pick(
            (self.pick("QLinearAdd", "QLinearMul"), [*a, *b, *y], {}),
            (self.pick("QLinearSigmoid", "QLinearLeakyRelu"), [*a, *y], {}),
            ("QLinearGlobalAveragePool", [*a, *y], {"channels_last": self.pick(0, 1)}),
            ("QLinearAveragePool", [*a, *y], window),
            ("QLinearConcat", [*y, *a, *b], {"axis": self.pick(1, -1)}),
        )
        self.op(op, *operands, **MICROSOFT, **settings)

    def product_on_codes(self):
        depth, width, groups = self.pick(*SIZES), self.pick(*SIZES), self.pick(1, 1, 2)
        op = self.pick(
            *["QLinearConv", "ConvInteger", "QLinearMatMul", "MatMulInteger", "QGemm"],
            "MatMulIntegerToFloat",
            "DynamicQuantizeMatMul",
        )
        is_turned, kernel = self.pick(0, 1), self.each(1, 2, 3)
        shapes = (
            (self.length, depth),
            (width, depth) if op == "QGemm" and is_turned else (depth, width),
        )
        if "Conv" in op:
            shapes = (self.batch, depth * groups, 9, 8), (width := width * groups, depth, *kernel)
        channels = () if op == "ConvInteger" else self.pick((), (width,))
        x, *a = self.codes(np.uint8, *shapes[0])
        w, *b = self.codes(self.pick(np.int8, np.uint8), *shapes[1], channels=channels)
        x, y = self.given(x), (np.float32(0.1), np.uint8(120))
        sums, bias = self.maybe(np.int32(self.weight(width) * 999)), self.maybe(self.weight(width))
        operands = {
            "QLinearConv": [x, *a, w, *b, *y, sums],
            "QLinearMatMul": [x, *a, w, *b, *y],
            "QGemm": [x, *a, w, *b, sums, *self.pick((), y)],
            "MatMulIntegerToFloat": [x, w, a[0], b[0], a[1], b[1], bias],
            "DynamicQuantizeMatMul": [self.floats(*shapes[0]), w, *b, bias],
        }.get(op, [x, w, a[1], b[1]])
        settings = {"group": groups, **self.window(kernel)} if "Conv" in op else {}
        settings |= {"transB": is_turned} if op == "QGemm" else {}
        is_standard = op.startswith("QLinear") or op.endswith("Integer")
        self.op(op, *operands, **settings, **{} if is_standard else MICROSOFT)

    def model(self):
        outputs = map(helper.make_empty_tensor_value_info, filter(None, self.nodes[-1].output))
        graph = helper.make_graph(self.nodes, "single", self.inputs, [*outputs], self.constants)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
