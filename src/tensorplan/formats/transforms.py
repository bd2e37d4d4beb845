"""Changes to a whole model that only one format has. Each package is imported on first use."""

from dataclasses import replace

from tensorplan.errors import UsageError
from tensorplan.ir import Model


def frozen(model: Model) -> Model:
    """The model with its weights as constants beside their readers, if they are not yet."""
    if model.dialect.name != "tensorflow":
        return model
    from tensorplan.formats.tensorflow import freezing

    return freezing.frozen(model)


def upgraded(model: Model, version: int) -> Model:
    """The model under a later version of its operator set."""
    if model.dialect.name != "onnx":
        raise UsageError(f"a {model.dialect.name} model has no opset to raise")
    from tensorplan.formats.onnx import upgrading

    return upgrading.upgraded(model, version)


def as_part(model: Model) -> Model:
    """A model whose graph was cut down, without what its file says of the parts that are gone."""
    if model.dialect.name == "tflite":
        from tensorplan.formats.tflite import parts

        return parts.as_part(model)
    # A GraphDef's source would bring back the nodes that were cut off.
    source = model.graph.source if model.dialect.name == "onnx" else None
    return model.with_graph(replace(model.graph, source=source))
