"""Seeded ONNX networks of layers with odd sizes, each with feeds at two sizes of its open dims."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 40, 70)
UNARY = (
    "Relu Sigmoid Tanh Erf Abs Neg HardSwish HardSigmoid Softplus Softsign Elu Selu LeakyRelu Mish"
)


class Network:
    """`x` is the newest tensor, and `width` its number of channels or features."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], {}, []
        self.width, self.is_image = self.pick(*SIZES), bool(self.pick(0, 1, 1))
        self.rank = self.pick(1, 2, 2, 2, 3) if self.is_image else 1
        sizes = [self.pick(f"size{n}", f"size{n}", 9, 20) for n in range(self.rank)]
        batch = self.pick("batch", 1, 2)
        self.inputs["x"] = (
            [batch, self.width, *sizes] if self.is_image else [batch, *sizes, self.width]
        )
        self.x, self.axis = "x", 1 if self.is_image else 2
        both = [self.unary, self.gate, self.residual, self.concat, self.softmax, self.shuffle]
        images = [
            self.conv,
            self.conv,
            self.depthwise,
            self.deconv,
            self.pool,
            self.resize,
            self.pad,
            self.norm,
        ]
        text = [
            self.dense,
            self.dense,
            self.attention,
            self.layer_norm,
            self.recurrent,
            self.gram,
            self.scan,
        ]
        for _ in range(self.pick(1, 2, 3, 4)):
            self.x = self.pick(*both, *(images if self.is_image else text) * 2)()
            if self.pick(0, 0, 0, 1):
                self.outputs.append(self.x)
        self.outputs.append(self.reduce() if self.pick(0, 0, 1) else self.x)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def each(self, *choices, times=1):
        return [self.pick(*choices) for _ in range(self.rank * times)]

    def op(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(
            helper.make_node(op, names, [name := f"y{len(self.nodes)}"], **attributes)
        )
        return name

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weight(self, *shape, terms=1):
        return np.float32(self.random.normal(0, terms**-0.5, shape))

    def unary(self):
        return self.op(self.pick(*UNARY.split()), self.x)

    def gate(self):
        axes = np.int64(range(2, 2 + self.rank) if self.is_image else [self.pick(1, 2)])
        return self.op("Mul", self.x, self.op("Sigmoid", self.op("ReduceMean", self.x, axes)))

    def residual(self):
        return self.op(self.pick("Add", "Sub", "Max"), self.unary(), self.x)

    def concat(self):
        self.width *= 2
        return self.op("Concat", self.x, self.unary(), axis=self.axis)

    def softmax(self):
        return self.op(self.pick("Softmax", "LogSoftmax"), self.x, axis=self.pick(1, -1))

    def shuffle(self):
        step, axis = self.pick(-1, 2, -2, 3, 5), 2 if self.is_image else 1
        ends = ([0], [2**62]) if step > 0 else ([-1], [-(2**62)])
        return self.op("Slice", self.x, *map(np.int64, (*ends, [axis], [step])))

    def reduce(self):
        op = self.pick("ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
        axes = self.random.permutation(self.rank + 2)[: self.pick(1, 1, 2)]
        return self.op(op, self.x, axes, keepdims=self.pick(0, 1))

    def window(self, kernel):
        if self.pick(0, 0, 0, 1):
            return {"strides": self.each(1, 2), "auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
        pads = [self.pick(*range(taps)) for taps in kernel * 2]
        return {"strides": self.each(1, 1, 2, 3), "dilations": self.each(1, 1, 1, 2), "pads": pads}

    def conv(self, groups=None, each=None):
        groups = groups or self.pick(*(n for n in (1, 1, 1, 2, 4) if self.width % n == 0))
        depth, kernel = self.width // groups, self.each(1, 1, 2, 3, 3, 5)
        self.width = groups * (each or self.pick(*SIZES))
        weights = self.weight(self.width, depth, *kernel, terms=depth * np.prod(kernel))
        return self.op(
            "Conv", self.x, weights, self.weight(self.width), group=groups, **self.window(kernel)
        )

    def depthwise(self):
        return self.conv(self.width, self.pick(1, 1, 1, 2))

    def deconv(self):
        groups = self.pick(*(n for n in (1, 1, 2) if self.width % n == 0))
        each, kernel = self.pick(*SIZES[:9]), self.each(2, 3, 4)
        weights, self.width = (
            self.weight(self.width, each, *kernel, terms=self.width),
            each * groups,
        )
        return self.op("ConvTranspose", self.x, weights, group=groups, **self.window(kernel))

    def pool(self):
        window = self.window(kernel := self.each(2, 3))
        window |= (
            {}
            if "auto_pad" in window
            else {"ceil_mode": self.pick(0, 1), "dilations": self.each(1)}
        )
        if self.pick(0, 1):
            return self.op("MaxPool", self.x, kernel_shape=kernel, **window)
        counts = self.pick(0, 1)
        return self.op(
            "AveragePool", self.x, kernel_shape=kernel, count_include_pad=counts, **window
        )

    def resize(self):
        return self.op(
            *("Resize", self.x, "", np.float32([1, 1, *self.each(2, 2, 1.5, 0.5, 1)])),
            mode=self.pick("nearest", "linear", "cubic"),
            coordinate_transformation_mode=self.pick("half_pixel", "asymmetric", "align_corners"),
            nearest_mode=self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        )

    def pad(self):
        amounts = np.int64([0, 0, *self.each(0, 1, 2), 0, 0, *self.each(0, 1, 2)])
        return self.op("Pad", self.x, amounts, mode=self.pick("constant", "reflect", "edge"))

    def norm(self):
        vectors = [abs(self.weight(self.width)) + 0.5 for _ in range(4)]
        if self.pick(0, 1):
            return self.op("InstanceNormalization", self.x, *vectors[:2], epsilon=0.1)
        return self.op("BatchNormalization", self.x, *vectors)

    def linear(self, width):
        product = self.op("MatMul", self.x, self.weight(self.width, width, terms=self.width))
        return self.op("Add", product, self.weight(width))

    def dense(self):
        y, self.width = self.linear(width := self.pick(*SIZES, 100)), width
        return y

    def layer_norm(self):
        vectors = self.weight(2, self.width)
        return self.op("LayerNormalization", self.x, *vectors, epsilon=0.1)

    def gram(self):
        scores = self.op("MatMul", self.x, self.op("Transpose", self.x, perm=[0, 2, 1]))
        return self.op("MatMul", self.op("Softsign", scores), self.x)

    def attention(self):
        heads, depth, width = self.pick(1, 2, 3), self.pick(*SIZES), self.pick(*SIZES)

        def split(size, order):
            by_head = self.op("Reshape", self.linear(heads * size), np.int64([0, 0, heads, size]))
            return self.op("Transpose", by_head, perm=order)

        scores = self.op("MatMul", split(depth, [0, 2, 1, 3]), split(depth, [0, 2, 3, 1]))
        scores = self.op("Div", scores, np.float32(depth))
        if self.pick(0, 1):
            lowest = helper.make_tensor("", TensorProto.FLOAT, [1], [-np.inf])
            mask = self.op("ConstantOfShape", self.op("Shape", scores, start=2), value=lowest)
            scores = self.op("Add", scores, self.op("Trilu", mask, np.int64(1)))
        mixed = self.op("MatMul", self.op("Softmax", scores), split(width, [0, 2, 1, 3]))
        self.width = heads * width
        return self.op(
            "Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), np.int64([0, 0, -1])
        )

    def scan(self):
        return self.op(
            "CumSum", self.x, np.int64(1), exclusive=self.pick(0, 1), reverse=self.pick(0, 1)
        )

    def recurrent(self):
        op, gates = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
        direction, count = self.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
        hidden = self.pick(*SIZES)
        weights = [self.weight(count, gates * hidden, n, terms=4 * n) for n in (self.width, hidden)]
        settings = {"linear_before_reset": self.pick(0, 1)} if op == "GRU" else {}
        x, biases = (
            self.op("Transpose", self.x, perm=[1, 0, 2]),
            self.weight(count, 2 * gates * hidden),
        )
        y = self.op(op, x, *weights, biases, hidden_size=hidden, direction=direction, **settings)
        self.width = count * hidden
        return self.op("Reshape", self.op("Transpose", y, perm=[2, 0, 1, 3]), np.int64([0, 0, -1]))

    def model(self):
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in self.inputs.items()
        ]
        outputs = [
            helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(self.outputs)
        ]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def feeds(self):
        longest = {1: (33, 70, 131), 2: (13, 30), 3: (9,)}[self.rank]
        sizes = {"batch": self.pick(1, 3)} | {
            f"size{n}": self.pick(1, 5, 8, *longest) for n in range(3)
        }
        return {
            name: self.weight(*(sizes.get(d, d) for d in shape))
            for name, shape in self.inputs.items()
        }
