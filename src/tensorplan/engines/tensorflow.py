"""TensorFlow's graph runtime, which TensorFlow Serving uses too."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tensorplan.engines.base import Engine, Executable, Tensors
from tensorplan.engines.config import EngineConfig
from tensorplan.engines.pipelines import collected, element_of
from tensorplan.errors import TensorplanError, no_such
from tensorplan.formats.scratch import written
from tensorplan.ir import Model
from tensorplan.ops.datasets import is_pipeline

_FATAL = "3"  # errors reach us as exceptions, so the log need not repeat them


class TensorFlow(Engine):
    formats = ("tensorflow",)
    is_reentrant = True
    survives_fork = False

    def is_installed(self) -> bool:
        return find_spec("tensorflow") is not None  # which several distributions provide

    def require(self) -> None:
        if not self.is_installed():
            raise TensorplanError(
                "running a TensorFlow model needs TensorFlow; run: pip install tensorflow"
            )

    def open(self, model: Model, path: Path, config: EngineConfig) -> Executable:
        from tensorplan.formats.tensorflow.entry import entry_point

        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", _FATAL)
        self.require()
        import tensorflow as tf

        v1, entry = tf.compat.v1, entry_point(model, path)
        if is_pipeline(model.graph):
            return _pipeline(model, entry.graph_def, *entry.outputs.values(), config=config)
        settings = v1.ConfigProto(
            intra_op_parallelism_threads=config.threads, allow_soft_placement=True
        )
        providers = {device.device_type for device in tf.config.list_physical_devices()}
        if (provider := config.device or "CPU") not in providers:
            raise no_such("provider", provider, sorted(providers))
        settings.device_count.update(dict.fromkeys(providers - {"CPU", provider}, 0))
        if provider != "CPU" and config.precision != "tf32":
            tf.config.experimental.enable_tensor_float_32_execution(False)
        if not config.optimize:
            settings.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
            settings.graph_options.rewrite_options.disable_meta_optimizer = True
        session = v1.Session(graph=tf.Graph(), config=settings)
        with session.graph.as_default():
            if entry.tags is None:
                tf.import_graph_def(v1.GraphDef.FromString(entry.graph_def), name="")
            else:
                verbosity = v1.logging.get_verbosity()
                v1.logging.set_verbosity(v1.logging.ERROR)  # the loader says that it is deprecated
                v1.saved_model.load(
                    session, entry.tags, str(path if path.is_dir() else path.parent)
                )
                v1.logging.set_verbosity(verbosity)
        if entry.initializer:
            session.run(entry.initializer)

        def run(inputs: Tensors) -> Tensors:
            feeds = {entry.inputs[name]: array for name, array in inputs.items()}
            results = session.run(entry.outputs, feeds)
            return {
                name: np.asarray(result, object if isinstance(result, bytes) else None)
                for name, result in results.items()
            }

        return run

    def snippet(self, model: Model, path: str, config: EngineConfig) -> list[str]:
        from tensorplan.formats.tensorflow.entry import entry_point

        with written(model) as copy:
            entry = entry_point(model, copy)
        if entry.tags is None:
            loading = [
                f"stored = tf.GraphDef.FromString(open({path!r}, 'rb').read())",
                "with session.graph.as_default(): tf.import_graph_def(stored, name='')",
            ]
        else:
            loading = [
                f"tags, folder = {entry.tags}, {path!r}",
                "with session.graph.as_default(): tf.saved_model.load(session, tags, folder)",
            ]
        return [
            "import tensorflow.compat.v1 as tf",
            f"settings = tf.ConfigProto(intra_op_parallelism_threads={config.threads})",
            "session = tf.Session(graph=tf.Graph(), config=settings)",
            *loading,
            *([f"session.run({entry.initializer!r})"] if entry.initializer else ()),
            f"feeds = {{{entry.inputs}[name]: array for name, array in inputs.items()}}",
            f"outputs = session.run({[*entry.outputs.values()]}, feeds)",
        ]


def _pipeline(model: Model, graph_def: bytes, output: str, *, config: EngineConfig) -> Executable:
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef.FromString(graph_def)
    if all(node.op != "_Retval" for node in graph.node):  # by which tf.data finds the dataset
        marks = graph.node.add(name="tensorplan/dataset", op="_Retval", input=[output]).attr
        marks["T"].type, marks["index"].i = tf.variant.as_datatype_enum, 0
    element = tuple(tf.TensorSpec(None, part.dtype.numpy) for part in element_of(model))
    settings = tf.data.Options()
    settings.experimental_optimization.apply_default_optimizations = config.optimize
    if config.threads:
        settings.threading.private_threadpool_size = config.threads

    def run(inputs: Tensors) -> Tensors:
        variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
        dataset = tf.data.experimental.from_variant(variant, element).with_options(settings)
        return collected(dataset.as_numpy_iterator(), len(element), config.take)

    return run
