"""ONNX Runtime, with any execution provider that is installed."""

from functools import cache
from pathlib import Path
from typing import Any

from tensorplan.ir import Model
from tensorplan.runtime.backends import Options, RunError, Session, Tensors

FORMATS = ("onnx",)
_FATAL = 4  # errors reach us as exceptions, so the log need not repeat them


def open(model: Model, path: Path, options: Options) -> Session:
    session = start(path, options)
    names = [output.name for output in session.get_outputs()]

    absent = {
        given.name: None for given in session.get_inputs() if given.type.startswith("optional")
    }

    def run(inputs: Tensors) -> Tensors:
        feeds = {**absent, **inputs} if absent else inputs
        return dict(zip(names, session.run(names, feeds), strict=True))

    return run


def start(
    path: Path, options: Options, trace: Path | None = None, fused: Path | None = None
) -> Any:
    """The engine's own session.

    With `trace`, it profiles into files whose names start so. To `fused` it writes the graph that
    it runs.
    """
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL
    settings.intra_op_num_threads = options.threads or 0
    if not options.optimize:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # A product with packed weights sums in another order than one whose weights are computed.
        settings.add_session_config_entry("session.disable_prepacking", "1")
        settings.enable_mem_reuse = False  # which takes axes that share a name to be equal
    if options.takes_turns:
        _share_an_arena()
        settings.add_session_config_entry("session.use_env_allocators", "1")
        settings.add_session_config_entry("session.force_spinning_stop", "1")
    if trace:
        settings.enable_profiling, settings.profile_file_prefix = True, str(trace)
    if fused:
        settings.optimized_model_filepath = str(fused)
        weights = "session.optimized_model_external_initializers_file_name"
        settings.add_session_config_entry(weights, f"{fused.name}.data")
    provider = _provider(options.provider or "CPU", onnxruntime.get_available_providers())
    flags: dict[str, object] = {}
    if options.is_compared and provider.startswith("CUDA"):
        flags["use_tf32"] = 0
    if provider.startswith("CoreML"):  # the default format takes other ops than we plan for
        flags["ModelFormat"] = "MLProgram"
    session = onnxruntime.InferenceSession(
        path,
        settings,
        providers=[(provider, flags)],
        enable_fallback=0,
        disabled_optimizers=[*options.disabled_optimizers],
    )
    if provider not in session.get_providers():  # it goes on without one that fails to start
        raise RunError(f"{provider} is installed, but does not start on this machine")
    return session


def _provider(wanted: str, installed: list[str]) -> str:
    """`cuda` will do for CUDAExecutionProvider."""
    for name in installed:
        if wanted.lower() in (name.lower(), name.removesuffix("ExecutionProvider").lower()):
            return name
    raise RunError(f"this ONNX Runtime has no provider '{wanted}', only {', '.join(installed)}")


@cache
def _share_an_arena() -> None:
    """An arena never shrinks, so with one each, every piece would keep its own peak."""
    import onnxruntime as ort

    cpu = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(cpu, ort.OrtArenaCfg({}))
