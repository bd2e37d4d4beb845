"""ai.onnx.ml, which converters from scikit-learn, XGBoost and LightGBM write."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import TypeVar

from tensorplan.formats.binding import Native
from tensorplan.formats.onnx.bindings.registry import ml
from tensorplan.ir import Data, DType, Op
from tensorplan.ops.elementwise import Pointwise
from tensorplan.ops.functions import weight
from tensorplan.ops.tabular import Encoder, Predictor, RowsToMaps, SelectColumns

_Branch = TypeVar("_Branch")
_LABELS = {
    "classlabels_strings": DType.STRING,
    "classlabels_ints": DType.INT64,
    "classlabels_int64s": DType.INT64,
}
_ENCODED = {
    "values_strings": DType.STRING,
    "values_int64s": DType.INT64,
    "values_floats": DType.FLOAT32,
}

ml.fixed(
    ArrayFeatureExtractor=SelectColumns(),
    Binarizer=Pointwise(),
    Normalizer=Pointwise(weight("abs", "add", "div"), DType.FLOAT32),
    ZipMap=RowsToMaps(),
)


def _count(node: Native, *names: str) -> int:
    """The numbers in some attributes, each of which is a list or a tensor, or is left out."""
    given = (node.node.attributes.get(n + form) for n in names for form in ("", "_as_tensor"))
    return sum(
        prod(item.shape) if isinstance(item, Data) else len(item) if type(item) is tuple else 0
        for item in given
    )


def _classes(node: Native) -> tuple[int, DType]:
    found = ((_count(node, name), dtype) for name, dtype in _LABELS.items())
    return max(found, key=lambda pair: pair[0])


@ml("Scaler")
def scaler(node: Native) -> Op:
    held = _count(node, "offset", "scale")
    return Pointwise(weight("sub", "mul"), DType.FLOAT32, held_parameters=held)


@ml("Imputer")
def imputer(node: Native) -> Op:
    return Pointwise(held_parameters=_count(node, "imputed_value_floats"))


@ml("LabelEncoder")
def label_encoder(node: Native) -> Op | None:
    if node.has("values_tensor"):
        return Pointwise(dtype=node.tensor("values_tensor").dtype)
    dtype = next((dtype for name, dtype in _ENCODED.items() if node.has(name)), None)
    return Pointwise(dtype=dtype) if dtype else None


@ml("OneHotEncoder")
def one_hot_encoder(node: Native) -> Op:
    return Encoder(_count(node, "cats_int64s", "cats_strings"), by_element=True)


@ml("FeatureVectorizer")
def feature_vectorizer(node: Native) -> Op:
    return Encoder(sum(node.integers("inputdimensions")))


@ml("LinearClassifier", "LinearRegressor")
def linear(node: Native) -> Op:
    macs, intercepts = _count(node, "coefficients"), _count(node, "intercepts")
    classes, label = _classes(node)
    if node.op == "LinearRegressor":
        return Predictor(
            node.integer("targets", 1), None, macs, intercepts, held_parameters=macs + intercepts
        )
    return Predictor(classes, label, macs, intercepts, held_parameters=macs + intercepts)


@ml("SVMClassifier", "SVMRegressor")
def support_vectors(node: Native) -> Op:
    macs = _count(node, "support_vectors", "coefficients")
    held = macs + _count(node, "rho", "prob_a", "prob_b")
    vectors = sum(node.integers("vectors_per_class")) or node.integer("n_supports", 0)
    kernels = 0 if node.text("kernel_type", "LINEAR") == "LINEAR" else vectors * weight("exp")
    if node.op == "SVMRegressor":
        return Predictor(1, None, macs, kernels, held_parameters=held)
    classes, label = _classes(node)
    if vectors and classes > 2 and not _count(node, "prob_a"):  # a score for each pair of classes
        classes = classes * (classes - 1) // 2
    return Predictor(classes, label, macs, kernels, held_parameters=held)


@ml("TreeEnsembleClassifier", "TreeEnsembleRegressor")
def trees_by_ids(node: Native) -> Op:
    trees, ids = node.integers("nodes_treeids"), node.integers("nodes_nodeids")
    sides = node.integers("nodes_truenodeids"), node.integers("nodes_falsenodeids")
    modes = node.many("nodes_modes", str)
    children = {
        (tree, own): [(tree, true), (tree, false)]
        for tree, own, mode, true, false in zip(trees, ids, modes, *sides, strict=False)
        if mode != "LEAF"
    }
    held = len(children) + _count(node, "class_weights", "target_weights", "base_values")
    steps = _longest_paths(children)
    if node.op == "TreeEnsembleRegressor":
        return Predictor(node.integer("n_targets", 1), None, 0, steps, held_parameters=held)
    return Predictor(*_classes(node), 0, steps, held_parameters=held)


@ml("TreeEnsemble")
def trees_by_positions(node: Native) -> Op:
    sides = [
        zip(
            node.integers(f"nodes_{side}nodeids"), node.integers(f"nodes_{side}leafs"), strict=False
        )
        for side in ("true", "false")
    ]
    children = {
        own: [child for child, is_leaf in pair if not is_leaf]
        for own, pair in enumerate(zip(*sides, strict=False))
    }
    held, steps = _count(node, "nodes_splits", "leaf_weights"), _longest_paths(children)
    return Predictor(node.integer("n_targets", 1), None, 0, steps, True, held_parameters=held)


def _longest_paths(children: Mapping[_Branch, Sequence[_Branch]]) -> int:
    """The most comparisons that one row can meet: the sum of the trees' depths."""
    unseen, steps = set(children), 0
    for root in unseen.difference(*children.values()):
        level = {root}
        while level:
            unseen -= level
            level = {child for branch in level for child in children[branch] if child in unseen}
            steps += 1
    return steps
