"""Each binding beside TensorFlow: the shapes that it infers, and the constants that it folds."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import tensorplan
from tensorplan.formats.tensorflow.bindings.elementwise import FUNCTION_OF, REDUCTION_OF
from tests.formats.tensorflow import oracle
from tests.formats.tensorflow.oracle import v1
from tests.formats.tensorflow.samples import drawn

raw, nn = tf.raw_ops, tf.nn
ARRAYS = {
    "x": 4 * drawn(2, 6, 5, 4),
    "y": 4 * drawn(5, 1),
    "m": drawn(3, 4),
    "v": drawn(4),
    "volume": drawn(2, 4, 5, 6, 2),
    "sound": drawn(2, 64),
    "i": np.array([[-7, 2, 5], [3, -2, 9]], "int32"),
    "j": np.array([2, -3, 4], "int32"),
    "ids": np.array([2, 0, 1], "int32"),
    "a": np.array([True, False, True]),
    "b": np.array([[True], [False]]),
}
ONES, TWOS, IMAGE = [1, 1, 1, 1], [1, 2, 2, 1], [2, 6, 5, 4]
MARGINS = [[0, 0], [1, 2], [2, 0], [0, 0]]


def elementwise(op):
    function = getattr(raw, op)
    names = [
        p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty
    ]

    def apply(*operands):
        return function(**dict(zip(names, operands, strict=False)))

    if op.startswith("Logical"):
        return lambda a, b: apply(a, b)
    if op.startswith("Bitwise") or op.endswith("Shift") or op == "Invert":
        return lambda i, j: apply(i, j)
    return lambda x, y: apply(x, y)


def gradient(function):
    return lambda x: tf.gradients(tf.square(function(x)), x)


def listed(m):
    items = raw.TensorListFromTensor(tensor=m, element_shape=[4])
    items = raw.TensorListPushBack(input_handle=items, tensor=m[0])
    known = {"element_shape": [-1], "element_dtype": "float32"}
    return [
        raw.TensorListStack(input_handle=items, **known),
        raw.TensorListGather(input_handle=items, indices=[0, 3], **known),
        raw.TensorListPopBack(input_handle=items, **known).tensor,
        raw.TensorListConcatV2(
            input_handle=items, leading_dims=np.zeros(0, "int64"), **known
        ).tensor,
        tf.zeros([raw.TensorListLength(input_handle=items)]),
    ]


def reduction(op):
    return lambda x: getattr(raw, op)(input=x, axis=[1, -1])


def complex_of(x):
    return tf.complex(x, x + 1)


CASES = {
    **{op: elementwise(op) for op in FUNCTION_OF},
    **{op: reduction(op) for op in sorted(REDUCTION_OF.keys() - {"All", "Any"})},
    "integer division": lambda i, j: [i // j, i % j, raw.Div(x=i, y=j), tf.truncatemod(i, j)],
    "truncation": lambda i, j, x, y: [tf.truncatediv(i, j), tf.truncatediv(x, y)],
    "integer reductions": lambda i, a: [tf.reduce_mean(i, 1), tf.reduce_all(a), tf.reduce_any(a)],
    "no axes": lambda x: [raw.Sum(input=x, axis=np.zeros(0, "int32")), nn.l2_loss(x)],
    "sums": lambda x, v, m: [
        tf.add_n([x, x, x]),
        nn.bias_add(x, v),
        nn.bias_add(x, v[:1] + drawn(6), "NCHW"),
    ],
    "activations": lambda x: [nn.leaky_relu(x), nn.leaky_relu(x, 0.5), nn.gelu(x), nn.silu(x)],
    "casts": lambda x, i: [tf.cast(x, "int32"), tf.cast(i, "bool"), tf.cast(x, "float16")],
    "bitcasts": lambda m: [tf.bitcast(m, "uint8"), tf.bitcast(m[:, :2], "float64")],
    "choices": lambda a, m, v: [
        v1.where(a, m, -m),
        tf.where(m > 0, v, 1),
        tf.clip_by_value(m, 0, 1),
    ],
    "running totals": lambda x: [tf.cumsum(x, 1), tf.cumsum(x, 1, True), tf.math.cumprod(x, -1)],
    "ranks": lambda x: [
        tf.argmax(x, -1),
        tf.argmin(x, 1, "int32"),
        *tf.math.top_k(x, 2),
        tf.sort(x),
    ],
    "in top k": lambda m, ids: tf.math.in_top_k(ids, m, 2),
    "special": lambda x: [tf.math.lgamma(x), tf.math.digamma(x), tf.math.erfinv(x)],
    "complex": lambda x: [
        f(complex_of(x)) for f in (tf.abs, tf.math.real, tf.math.angle, tf.math.conj)
    ],
    "fake quantization": lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 1.0),
    "quantization": lambda x: tf.quantization.dequantize(
        *tf.quantization.quantize(x, -1, 1, tf.qint8)
    ),
    "buckets": lambda x, v: [
        raw.Bucketize(input=x, boundaries=[0.0, 1.0]),
        tf.searchsorted(tf.sort(v), v[:2]),
    ],
    "checks": lambda x: [tf.debugging.check_numerics(x, ""), tf.ensure_shape(x, [None, 6, 5, 4])],
    "identities": lambda x, v: [*tf.identity_n([x, v]), tf.stop_gradient(x)],
    # Products and windows
    "matmul": lambda m, x: [tf.matmul(m, m, True), tf.matmul(x, m, transpose_b=True)],
    "einsum": lambda x, m: [tf.einsum("b...c,dc->b...d", x, m), tf.tensordot(x, m, [3, 1])],
    "sparse matmul": lambda m: tf.sparse.sparse_dense_matmul(
        tf.SparseTensor([[0, 1]], [2.0], [5, 3]), m
    ),
    "conv": lambda x: [nn.conv2d(x, drawn(3, 2, 4, 3), 2, p) for p in ("SAME", "VALID", MARGINS)],
    "grouped conv": lambda x: nn.conv2d(x, drawn(3, 3, 2, 6), 1, "SAME"),
    "dilated conv": lambda x: nn.atrous_conv2d(x, drawn(2, 2, 4, 3), 2, "SAME"),
    "conv1d": lambda x: nn.conv1d(x[0], drawn(3, 4, 2), 2, "VALID"),
    "conv of any rank": lambda x: raw.Conv(
        input=x, filter=drawn(3, 3, 4, 2), strides=TWOS, padding="SAME"
    ),
    "conv3d": lambda volume: nn.conv3d(volume, drawn(2, 2, 3, 2, 3), [1, 1, 2, 1, 1], "VALID"),
    "depthwise": lambda x: nn.depthwise_conv2d(x, drawn(3, 3, 4, 2), TWOS, "SAME"),
    "transposed conv": lambda x: nn.conv2d_transpose(x, drawn(3, 3, 2, 4), [2, 12, 9, 2], 2),
    "pools": lambda x: [nn.max_pool2d(x, 3, 2, "SAME"), nn.avg_pool2d(x, [2, 3], 2, "VALID")],
    "pools in 3d": lambda volume: [f(volume, 2, 2, "SAME") for f in (nn.max_pool3d, nn.avg_pool3d)],
    "pool with argmax": lambda x: [*nn.max_pool_with_argmax(x, 2, 2, "SAME")],
    "pool by operands": lambda x: raw.MaxPoolV2(input=x, ksize=TWOS, strides=TWOS, padding="SAME"),
    "patches": lambda x: tf.image.extract_patches(x, TWOS, ONES, TWOS, "VALID"),
    "norms": lambda x, v: [nn.lrn(x), nn.log_softmax(x), *v1.nn.fused_batch_norm(x, v, v)],
    "resizes": lambda x: [
        tf.image.resize(x, [3, 9], how)
        for how in ("bilinear", "nearest", "bicubic", "area", "lanczos3")
    ],
    "crops": lambda x, m: tf.image.crop_and_resize(x, m, [0, 1, 1], [7, 2]),
    "colours": lambda x: [tf.image.rgb_to_hsv(x[..., :3]), tf.image.adjust_contrast(x, 2)],
    "warps": lambda x: raw.ImageProjectiveTransformV3(
        images=x,
        transforms=drawn(1, 8),
        output_shape=[3, 4],
        fill_value=0.0,
        interpolation="BILINEAR",
    ),
    "stft": lambda sound: tf.signal.inverse_stft(tf.signal.stft(sound, 16, 4, 32), 16, 4, 32),
    "mel": lambda sound: tf.signal.mfccs_from_log_mel_spectrograms(
        sound[:, :33] @ tf.signal.linear_to_mel_weight_matrix(8, 33)
    ),
    "spectrogram": lambda sound: raw.Mfcc(
        spectrogram=raw.AudioSpectrogram(input=tf.transpose(sound), window_size=20, stride=7),
        sample_rate=16000,
    ),
    "fft": lambda x: [tf.signal.fft2d(complex_of(x)), tf.signal.irfft2d(tf.signal.rfft2d(x))],
    # Moving and picking
    "views": lambda x: [tf.reshape(x, [-1, 4]), tf.squeeze(x[:1, :1]), tf.expand_dims(x, -2)],
    "measures": lambda x: [
        tf.zeros(raw.Shape(input=x)),
        tf.range(raw.Size(input=x)),
        raw.Rank(input=x),
    ],
    "slices": lambda x: [
        x[1, ::-2, None, ..., -3:],
        x[:, 10:],
        tf.slice(x, [0, 1, 2, 0], [-1, 2, -1, 1]),
    ],
    "joins": lambda m: [
        tf.concat([m, m], -1),
        tf.stack([m, m], -1),
        raw.Concat(concat_dim=0, values=[m, m]),
    ],
    "splits": lambda x: [*tf.split(x, 3, 1), *tf.split(x, [1, -1], -1), *tf.unstack(x, axis=-1)],
    "pads": lambda x: [tf.pad(x, MARGINS, *how) for how in ((), ("REFLECT",), ("CONSTANT", 3))],
    "repeats": lambda m, v: [tf.tile(m, [2, 3]), tf.broadcast_to(v, [2, 4]), tf.repeat(m, 2, 1)],
    "orders": lambda x: [tf.transpose(x, [2, 0, 3, 1]), tf.reverse(x, [1, -1]), tf.roll(x, 2, 1)],
    "reversed sequences": lambda m, ids: tf.reverse_sequence(m, ids, 1, 0),
    "blocks": lambda x: [nn.depth_to_space(x, 2), nn.space_to_depth(x[:, :, :4], 2)],
    "gathers": lambda x, m, ids: [
        tf.gather(x, ids, axis=2),
        tf.gather(m, ids, batch_dims=1),
        tf.gather_nd(x, [[1, 2]]),
    ],
    "scatters": lambda m, ids: [
        tf.scatter_nd(ids[:, None], m, [5, 4]),
        tf.tensor_scatter_nd_add(m, ids[:, None], m),
    ],
    "a shape of segments": lambda x: [
        tf.reshape(x, tf.math.unsorted_segment_prod(tf.raw_ops.Shape(input=x), [0, 2, 2, 0], 3)),
        tf.zeros(tf.math.unsorted_segment_sum(tf.raw_ops.Shape(input=x), [1, -1, 1, 0], 2)),
    ],
    "segments": lambda m, ids: tf.math.unsorted_segment_sum(m, ids, 7),
    "one hot": lambda ids: [tf.one_hot(ids, 5), tf.one_hot(ids, 4, 1, 0, 0)],
    "counts": lambda ids: raw.Bincount(arr=ids, size=5, weights=np.zeros(0, "int32")),
    "matrices": lambda m, v: [
        tf.linalg.band_part(m, -1, 0),
        tf.linalg.diag(v),
        tf.linalg.diag_part(m),
        tf.eye(3),
    ],
    "diagonals": lambda m, v: [
        tf.linalg.diag(v, k=-2),
        tf.linalg.diag(v, k=1, num_rows=6),
        tf.linalg.diag_part(m, k=2),
    ],
    "counts by row": lambda i: raw.DenseBincount(input=abs(i), size=12, weights=drawn(0)),
    "masks": lambda ids: [tf.sequence_mask(ids, 4), tf.math.invert_permutation(ids)],
    "fills": lambda x: [tf.fill([2, 3], x[0, 0, 0, 0]), raw.OnesLike(x=x), raw.ZerosLike(x=x)],
    "ranges": lambda v: [v[0] + tf.range(9, 1, -3.0), tf.linspace(v[0], v[1], 5)],
    "seeded noise": lambda m: [
        tf.random.stateless_normal([2, 3], [1, 2]) + m[0, 0],
        tf.random.stateless_categorical(m, 5, [1, 2]),
    ],
    "lists": listed,
    # Gradients
    **{
        f"gradient of {name}": gradient(function)
        for name, function in {
            "activations": lambda x: tf.sqrt(nn.softplus(nn.elu(tf.sigmoid(nn.relu6(x))))),
            "a strided conv": lambda x: nn.conv2d(x, tf.reshape(x, [2, 2, 4, 15]), 2, "SAME"),
            "a depthwise conv": lambda x: nn.depthwise_conv2d(x, x[:, :2, :4], ONES, "VALID"),
            "a conv3d": lambda x: nn.conv3d(x[None], x[:, :2, :2, :, None], [1] * 5, "SAME"),
            "pools": lambda x: nn.avg_pool2d(nn.max_pool2d(nn.lrn(x), 2, 1, "SAME"), 2, 2, "VALID"),
            "resizes": lambda x: tf.image.resize(tf.image.resize(x, [9, 9]), [4, 3], "nearest"),
            "moves": lambda x: tf.tile(tf.pad(x, MARGINS, "REFLECT"), TWOS)[:, ::2],
            "reductions": lambda x: tf.reduce_max(x, 1) / tf.reduce_prod(x, [1, 2], True)[:, 0],
            "a gather": lambda x: tf.gather(x, [1, 1, 3], axis=1),
            "a loss": lambda x: nn.softmax_cross_entropy_with_logits(nn.softmax(x), x),
        }.items()
    },
}
# The sizes of these results depend on data.
OPEN_CASES = {
    "mask": lambda m: [tf.boolean_mask(m, m > 0), tf.where(m > 0)],
    "unique": lambda ids: [*tf.unique_with_counts(ids)],
    "partition": lambda m, ids: tf.dynamic_partition(m, ids, 3),
    "sorted segments": lambda m, ids: tf.math.segment_sum(m, tf.sort(ids)),
    "boxes": lambda m: tf.image.non_max_suppression(m, m[:, 0], 2),
    "bag": lambda m, ids: tf.sparse.segment_mean(m, ids, tf.sort(ids)),
}


def written(case, path, source):
    feeds = {name: ARRAYS[name] for name in inspect.signature(case).parameters}

    def build():
        results = case(**{name: source(array, name) for name, array in feeds.items()})
        for index, result in enumerate(tf.nest.flatten(results)):
            tf.identity(result, f"result_{index}")

    return oracle.graph_def(path, build), feeds


def placeholder(array, name):
    return v1.placeholder(array.dtype, array.shape, name)


@pytest.mark.parametrize("name", CASES)
def test_shapes_are_those_of_a_run_and_the_work_is_counted(name, tmp_path):
    path, feeds = written(CASES[name], tmp_path / "op.pb", placeholder)
    oracle.check_shapes(path, feeds)
    assert [node.name for node in tensorplan.analyze(path).nodes if node.inaccurate] == []


@pytest.mark.parametrize("name", OPEN_CASES)
def test_sizes_that_depend_on_data_are_symbols(name, tmp_path):
    path, feeds = written(OPEN_CASES[name], tmp_path / "op.pb", placeholder)
    comparison = oracle.compare(path, feeds)
    assert (comparison.wrong, bool(comparison.open)) == ({}, True)
    assert [node.name for node in tensorplan.analyze(path).nodes if node.inaccurate] == []


@pytest.mark.parametrize("name", CASES)
def test_folded_constants_are_what_tensorflow_computes(name, tmp_path):
    path, _ = written(CASES[name], tmp_path / "op.pb", lambda a, name: tf.constant(a, name=name))
    tensorplan.optimize(path, verify=False).save(folded := tmp_path / "folded.pb")
    oracle.check_same(path, folded, tolerance=1e-4)
