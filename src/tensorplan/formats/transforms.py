"""Changes to a whole model that only one format has. Each package is imported on first use."""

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
