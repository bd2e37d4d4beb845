"""Whether two .tflite files give the very same bits on LiteRT's reference kernels."""

from collections.abc import Sequence

from tensorplan.errors import CheckError, TensorplanError, blaming
from tensorplan.ir import Array, Model
from tensorplan.isolation import in_child
from tensorplan.runtime.feeds import seeded_feeds

_SEEDS = (0, 1)
_SECONDS = 60


def check_same_bits(original: Model, changed: Model) -> str | None:
    """Raises CheckError if they differ. Gives the reason if the original cannot be run.

    LiteRT plans its own memory, so this checks the ops and their order, and not an offline plan.
    """
    from tensorplan.formats.tflite.stored import StoredFile

    def outputs(model: Model) -> list[bytes]:
        return in_child(_outputs, bytes(StoredFile(model).contents), feeds, seconds=_SECONDS)

    try:
        feeds = [list(seeded_feeds(original, seed=seed).values()) for seed in _SEEDS]
        expected = outputs(original)
    except TensorplanError as error:
        return f"LiteRT cannot run the original: {str(error).splitlines()[0]}"
    with blaming("the smaller model was not written"):
        if outputs(changed) != expected:
            raise CheckError("it gives other outputs than the original")
    return None


def _outputs(contents: bytes, feeds: Sequence[Sequence[Array]]) -> list[bytes]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    found = []
    try:
        kernels = OpResolverType.BUILTIN_REF
        interpreter = Interpreter(model_content=contents, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        for arrays in feeds:
            for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
                interpreter.set_tensor(details["index"], array)
            interpreter.invoke()
            indices = (details["index"] for details in interpreter.get_output_details())
            found += [interpreter.get_tensor(index).tobytes() for index in indices]
    except (RuntimeError, ValueError) as error:
        raise TensorplanError(str(error) or repr(error)) from error
    return found
