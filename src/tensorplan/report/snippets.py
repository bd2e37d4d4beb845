"""The Python that runs a model's file on an engine, without tensorplan."""

from tensorplan.placement.engine import Engine
from tensorplan.runtime.backends.openvino import precision_settings


def running_lines(engine: Engine, path: str) -> list[str]:
    """They take `inputs`, a dict of arrays by name, and leave `outputs`."""
    return _LINES[engine.backend](engine, path)


def _onnxruntime(engine: Engine, path: str) -> list[str]:
    disabled = [*engine.disabled_optimizers]
    more = f", disabled_optimizers={disabled}" if disabled else ""
    return [
        "import onnxruntime as ort",
        "options = ort.SessionOptions()",
        f"options.intra_op_num_threads = {engine.threads}",
        f"session = ort.InferenceSession({path!r}, options{more})",
        "outputs = session.run(None, inputs)",
    ]


def _openvino(engine: Engine, path: str) -> list[str]:
    settings = {"INFERENCE_NUM_THREADS": engine.threads, **precision_settings(engine.precision)}
    return [
        "import openvino",
        f"settings = {settings}",
        f"session = openvino.Core().compile_model({path!r}, 'CPU', settings)",
        "outputs = session(inputs).to_tuple()",
    ]


def _litert(engine: Engine, path: str) -> list[str]:
    kernels = "AUTO" if engine.optimize else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    return [
        "from ai_edge_litert.interpreter import Interpreter, OpResolverType",
        f"settings = {{'experimental_op_resolver_type': OpResolverType.{kernels}}}",
        f"session = Interpreter({path!r}, num_threads={engine.threads}, **settings)",
        "session.allocate_tensors()",
        "for port in session.get_input_details():",
        "    session.set_tensor(port['index'], inputs[port['name']])",
        "session.invoke()",
        "outputs = [session.get_tensor(port['index']) for port in session.get_output_details()]",
    ]


def _tensorflow(engine: Engine, path: str) -> list[str]:
    threads = f"tf.config.threading.set_intra_op_parallelism_threads({engine.threads})"
    return ["import tensorflow as tf", threads, f"# Then load {path!r} as you did the original."]


_LINES = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "litert": _litert,
    "tensorflow": _tensorflow,
}
