import re
from pathlib import Path

import onnxruntime
import pytest

import tensorplan
from tensorplan import partition
from tensorplan.errors import TensorplanError
from tensorplan.placement.catalog import find_delegate
from tests import oracle

SAMPLE = Path(__file__).parents[1] / "samples" / "delegate-v1.toml"
GRAPH = """g (float[1, 1, 4, 4] x, float[n, 2] m, float[2, 2] k, int64[2] i, bool c) => (y)
    <float[1, 1, 1, 1] w = {1}, int64[4] pads = {0, -1, 0, 0}> { y = %s }"""
BRANCHES = (
    "If (c) <then_branch = t () => (a) { a = Relu (x) }, else_branch = e () => (b) { b = Neg (x) }>"
)


def reasons(node, path):
    plan = partition(oracle.model(GRAPH % node), path, strategy="all")
    return [fallback.reason for fallback in plan.fallbacks]


@pytest.mark.parametrize(
    ("node", "constraint", "reason"),
    [
        ("Neg (i)", "dtypes = ['float32']", "Neg does not take int64"),
        ("Neg (x)", "max_rank = 3", "Neg needs a known rank of at most 3"),
        ("Neg (m)", "static_shapes = true", "it needs static shapes"),
        ("Neg (m)", "ranks = { 0 = [3, 4] }", "Neg needs input 0 to have rank 3 or 4"),
        ("Gather (x, i)", "input_dtypes = { 1 = ['int32'] }", "Gather needs input 1 to be int32"),
        ("MatMul (m, k)", "constant_inputs = [1]", "MatMul needs input 1 to be constant"),
        ("Conv (x, w)", "constant_inputs = [1, 2]", None),
        ("Conv (x, w)", "min_inputs = 3", "Conv needs at least 3 inputs"),
        ("Sum (x, x, x)", "max_inputs = 2", "Sum may have at most 2 inputs"),
        ("Pad (k, pads)", "dtypes = ['float32']", None),
        (
            "Pad (k, pads)",
            "input_values = { 1 = [0, inf] }",
            "Pad needs the elements of input 1 to be from 0 to inf",
        ),
        ("Gemm (m, k)", "attributes = { transB = [1] }", "Gemm needs transB to be 1"),
        ("Gemm (m, k)", "attributes = { transB = [0], alpha = [1] }", None),
        ("Elu <alpha = 0.1> (x)", "attributes = { alpha = [0.1] }", None),
        ("Neg (x)", "max_dim = 3", "Neg needs every dim of its inputs to be at most 3"),
        ("Neg (m)", "max_dim = 2", None),
        ("Neg (x)", "dims = { 0 = { -1 = [1, 4], 0 = [1, 1], 7 = [0, 0] } }", None),
        (
            "Neg (x)",
            "dims = { 0 = { 2 = [1, 3] } }",
            "Neg needs axis 2 of input 0 to be from 1 to 3",
        ),
        (
            "Conv <strides = [1, 4]> (x, w)",
            "attribute_ranges = { strides = [1, 3] }",
            "Conv needs strides to be from 1 to 3",
        ),
        ("Elu (x)", "attribute_ranges = { alpha = [0.5, 1] }", None),
        ("Neg (x)", "requires = ['quantized']", "Neg needs quantized tensors"),
        ("MatMul (x, x)", "requires = ['equal-batch-dims']", None),
        ("Conv <strides = [2, 2]> (x, w)", "attributes = { strides = [1, 2] }", None),
        (
            "Conv <strides = [1, 2]> (x, w)",
            "attributes = { strides = [[2, 1]] }",
            "Conv needs strides to be [2, 1]",
        ),
    ],
)
def test_constraints(delegate, node, constraint, reason):
    op = node.split()[0]
    path = delegate([op], f"[[rules]]\nops = ['{op}']\n{constraint}")
    assert reasons(node, path) == ([reason] if reason else [])


def test_any_one_rule_will_do():
    assert reasons("Gemm <transB = 1> (k, k)", "nnapi") == []
    assert reasons("Gemm (k, k)", "nnapi") == ["Gemm needs input 1 to be constant"]


@pytest.mark.parametrize(
    ("name", "node", "reason"),
    [
        ("nnapi", "Neg (i)", "Neg needs float32 or quantized input"),
        ("nnapi", "Gemm <transA = 1, transB = 1> (k, k)", "Gemm needs"),
        ("nnapi", "MatMul (k, k)", "MatMul needs"),
        ("coreml", "GatherND (k, i)", "GatherND needs input 1 to be constant"),
    ],
)
def test_what_the_providers_refuse_beyond_their_lists(name, node, reason):
    assert reason in reasons(node, name)[0]


@pytest.mark.parametrize(("tail", "is_taken"), [("Add (p, b)", True), ("Relu (p)", False)])
def test_nnapi_takes_a_product_that_onnx_runtime_makes_a_gemm_of(tail, is_taken):
    model = oracle.model(f"""g (float[1, 3, 2] x) => (y)
        <float[2, 2] w = {{1, 2, 3, 4}}, float[2] b = {{1, 2}}>
        {{ p = MatMul (x, w) y = {tail} }}""")
    plan = partition(model, "nnapi", strategy="all")
    assert (plan.fallbacks == []) == is_taken
    assert "deprecated NNAPI" in repr(plan)


def test_a_branch_is_taken_only_with_all_that_is_inside(delegate):
    assert reasons(BRANCHES, delegate(["If", "Relu"])) == ["inside If, Neg is not among its ops"]
    assert reasons(BRANCHES, delegate(["If", "Relu", "Neg"])) == []


@pytest.mark.parametrize(
    "written", ["relu", "RELU", " Relu ", "ai.onnx:Relu", "ai.onnx::Relu", "*"]
)
def test_an_op_as_people_write_it(delegate, written):
    assert reasons("Relu (x)", delegate([written])) == []


def test_a_misspelt_op_is_pointed_out(delegate):
    assert reasons("Relu (x)", delegate(["Rleu"])) == [
        "Relu is not among its ops (its file has 'Rleu')"
    ]


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "TOY.TOML"
    path.write_text('name = "toy"\nops = ["Relu"]\n', encoding="utf-8-sig", newline="\r\n")
    assert reasons("Relu (x)", path) == []
    path.write_text('name = "toy"\nops = ["Relu"]\n', encoding="utf-16")
    with pytest.raises(TensorplanError, match="save it as UTF-8"):
        find_delegate(path)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("", "'ops' is missing"),
        ("opps = ['Relu']", "no key is named 'opps'. Did you mean 'ops'?"),
        ("ops = 'Relu'", "'ops' must be a list"),
        ("ops = [Relu]", "not valid TOML"),
        ("ops = [3]", "'ops' holds 3"),
        ("ops = []\nversion = 3", "upgrade tensorplan"),
        ("ops = []\ndtypes = ['float']", "no value of 'dtypes' is named 'float'"),
        ("ops = []\nmax_pieces = -1", "'max_pieces' must be from 0"),
        ("ops = []\nmin_nodes = 3\nmax_nodes = 2", "'max_nodes' must be at least 3"),
        ("ops = []\nlink_gb_per_s = 0", "'link_gb_per_s' must be above zero"),
        ("ops = []\ncall_us = '5'", "'call_us' must be a number"),
        ("ops = []\ndevice = 'h10'", "'device': no device is named 'h10'"),
        ("ops = []\nprovider = 'CUDA'", "'backend' is missing"),
        ("ops = []\nrequires = ['quantised']", "Did you mean 'quantized'?"),
        ("ops = []\nchips = ['a']\nchip = 'b'", "no chip of toy is named 'b'"),
        (
            "[[rules]]\nops = []\ndims = { 0 = { c = [1, 2] } }",
            "'rules[0].dims.0.c' must be an axis",
        ),
        ("[[rules]]\nmax_rank = 4", "'rules[0].ops' is missing"),
        ("[[rules]]\nops = []\nrank = 4", "no key of rules[0] is named 'rank'"),
        ("[[rules]]\nops = []\nranks = { x = [4] }", "'rules[0].ranks.x' must be the position"),
        ("[[rules]]\nops = []\ninput_values = { 1 = [0] }", "'rules[0].input_values.1' must be"),
    ],
)
def test_a_wrong_file_names_the_field(tmp_path, lines, message):
    path = tmp_path / "toy.toml"
    path.write_text(f"name = 'toy'\n{lines}")
    with pytest.raises(TensorplanError, match=f"toy.toml: .*{re.escape(message)}"):
        find_delegate(path)


def test_version_2_still_reads():
    sample = SAMPLE.with_name("delegate-v2.toml")
    assert reasons("Conv (x, w)", sample) == []
    assert reasons("Conv <strides = [1, 4]> (x, w)", sample) != []


def test_version_1_still_reads():
    assert reasons("Conv (x, w)", SAMPLE) == []
    assert reasons("Conv <strides = [1, 2]> (x, w)", SAMPLE) != []


@pytest.mark.parametrize(
    ("name", "table"),
    [("nnapi", "nnapi_supported_ops.md"), ("coreml", "coreml_supported_mlprogram_ops.md")],
)
def test_built_in_ops_are_those_that_onnx_runtime_publishes(name, table):
    delegate = find_delegate(name)
    if f"onnxruntime {onnxruntime.__version__.rpartition('.')[0]}," not in delegate.source:
        pytest.skip("the rules are of another version")
    path = Path(onnxruntime.__file__).parent / "tools" / "mobile_helpers" / table
    published = re.findall(r"^\|(?:ai\.onnx:)?([\w.]*:?\w+)\|", path.read_text(), re.MULTILINE)
    assert set(delegate.rules) == {op.lower() for op in published[1:]}


@pytest.mark.parametrize("name", ["dilation", "dialations", "spacing"])
def test_a_misspelt_attribute_is_refused(name, tmp_path):
    rule = f'name = "toy"\n[[rules]]\nops = ["Conv", "Relu"]\nattributes = {{ {name} = [1] }}'
    (path := tmp_path / "toy.toml").write_text(rule)
    model = oracle.model("g (float[2] x) => (y) { y = Relu (x) }")
    with pytest.raises(
        tensorplan.TensorplanError, match=f"no attribute of conv or relu .* '{name}'"
    ):
        tensorplan.partition(model, path)
