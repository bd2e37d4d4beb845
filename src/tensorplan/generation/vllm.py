"""The `vllm serve` command for a priced setup, or the reason why vLLM would refuse it.

The rules are those of vLLM 0.24 and 0.36. A command keeps to both.
"""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tensorplan.cost.device import Device
from tensorplan.formats.pytorch.checkpoint import Checkpoint
from tensorplan.generation.decoder import Decoder
from tensorplan.generation.engine import Command, Workload, flag_words
from tensorplan.generation.language_model import LanguageModel
from tensorplan.generation.serving import Server
from tensorplan.ir import DType

# Compute capabilities: the least that vLLM runs on, the first with bfloat16, and with float4.
_TURING, _AMPERE, _BLACKWELL = 7.5, 8.0, 10.0
_CACHE_TYPES = {
    "fp8": "fp8",
    "nvfp4": "nvfp4",
    "int8": "int8_per_token_head",
    "int4": "int4_per_token_head",
}
_OVERFLOWS_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
_NOT_LOADED = ("mlx", "bitsandbytes")  # the second needs a plug-in in 0.36
_GATED_MATRICES = 3  # of an expert: gate, up and down


def serve_command(subject: LanguageModel, server: Server, work: Workload) -> Command:
    if not subject.checkpoint:
        note = "the figures are for this architecture in vLLM, which needs its PyTorch checkpoint"
        return Command([], [note])
    if refusal := next(_refusals(subject, subject.checkpoint, server, work), None):
        return Command([], [f"there is no `vllm serve` command, as {refusal}"])
    flags = _flags(subject, subject.checkpoint, server, work)
    if subject.quantized_to and not _is_quantized_on_loading(subject):
        note = f"vLLM needs a checkpoint that is already in {subject.quantized_to}; serve one with"
        return Command([], [f"{note} {' '.join(flags)}"])
    notes = []
    if subject.checkpoint.needs_own_code:
        notes.append("vLLM runs this repository's own code, so read it before you serve it")
    return Command(["vllm", "serve", *_model_words(subject, subject.checkpoint), *flags], notes)


def _is_quantized_on_loading(subject: LanguageModel) -> bool:
    is_plain = subject.storage and not subject.storage.method
    return bool(is_plain) and subject.quantized_to == "fp8" and subject.decoder.dtype.bits == 16


def _model_words(subject: LanguageModel, checkpoint: Checkpoint) -> list[str]:
    if hub := checkpoint.location.hub:
        return [hub.repo, *flag_words({"revision": hub.revision})]
    typed = Path(subject.model.origin).expanduser()
    folder = str(typed.parent if typed.name == checkpoint.location.path.name else typed)
    return [f"./{folder}" if folder.startswith("-") else folder]


def _capability(device: Device) -> float:
    """A GPU that does not state it is known by whether it has bfloat16."""
    has_bfloat16 = DType.BFLOAT16.value in device.matrix_gigaops
    return device.compute_capability or (_AMPERE if has_bfloat16 else _TURING)


def _dtype(server: Server) -> DType:
    dtype = server.decoder.dtype
    is_lacking = dtype is DType.BFLOAT16 and _capability(server.device) < _AMPERE
    return DType.FLOAT16 if is_lacking else dtype


def _flags(
    subject: LanguageModel, checkpoint: Checkpoint, server: Server, work: Workload
) -> list[str]:
    cache = subject.decoder.cache
    overrides_checkpoint = subject.stored.cache.is_quantized and not cache.is_quantized
    running = work._replace(batch=server.running(work))
    return flag_words(
        {
            "tensor-parallel-size": server.gpus,
            "enable-expert-parallel": not _experts_divide(subject.decoder, server.gpus),
            "dtype": _dtype(server).value,
            "kv-cache-dtype": (
                _dtype(server).value if overrides_checkpoint else _CACHE_TYPES.get(cache.name)
            ),
            "max-model-len": work.context,
            "max-num-seqs": running.batch,
            "max-num-batched-tokens": server.step_tokens(running),
            "gpu-memory-utilization": server.budget_share,
            "quantization": "fp8" if _is_quantized_on_loading(subject) else None,
            "language-model-only": checkpoint.is_multimodal,
            "trust-remote-code": checkpoint.needs_own_code,
        }
    )


def _experts_divide(decoder: Decoder, gpus: int) -> bool:
    """Whether each GPU's part of an expert is whole groups of weights that share a scale."""
    return gpus == 1 or all(
        (e.weights_each // (_GATED_MATRICES * e.width)) % (gpus * e.precision.group) == 0
        for e in decoder.experts
        if e.precision.group >= 128  # kernels pad the smaller groups of the 4-bit floats
    )


def _refusals(
    subject: LanguageModel, checkpoint: Checkpoint, server: Server, work: Workload
) -> Iterator[str]:
    decoder, gpus, capability = subject.decoder, server.gpus, _capability(server.device)
    method, cache = subject.storage and subject.storage.method, decoder.cache
    if server.device.backend not in (None, "cuda", "rocm") or capability < _TURING:
        yield f"vLLM does not run on {server.device.name}"
    if _dtype(server) not in (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32):
        yield f"vLLM does not compute in {_dtype(server).value}"
    if (hub := checkpoint.location.hub) and PurePosixPath(hub.file).parent.name:
        yield "vLLM takes no folder inside a repository; download it"
    if method in _NOT_LOADED and not subject.quantized_to:
        yield f"vLLM does not load weights that {method} quantized"
    if not server.starts(work):
        yield "vLLM starts only if one whole request fits"
    if decoder.limit and work.context > decoder.limit.tokens:
        yield f"vLLM refuses a context past {decoder.limit.tokens:,} tokens"
    if _dtype(server) is DType.FLOAT16 and checkpoint.model_type in _OVERFLOWS_FLOAT16:
        yield f"vLLM refuses {checkpoint.model_type} in float16, in which it overflows"
    needs_ampere = decoder.quantized_as == "mxfp4" or (method, decoder.quantized_as) == (
        "modelopt",
        "fp8",
    )
    if capability < _AMPERE and (needs_ampere or cache.is_quantized):
        yield f"vLLM needs compute capability {_AMPERE} for these precisions"
    if cache.name == "nvfp4" and capability < _BLACKWELL:
        yield f"vLLM needs compute capability {_BLACKWELL} for a cache in nvfp4"
    if cache.name not in (*_CACHE_TYPES, decoder.dtype.value, _dtype(server).value):
        yield f"vLLM keeps no cache in {cache.name} for a model in {decoder.dtype.value}"
    if gpus > 1:
        for matrix in decoder.projections:
            group = matrix.precision.group
            if matrix.split == "rows" and matrix.depth % group == 0 != matrix.depth % (
                gpus * group
            ):
                yield f"{gpus} GPUs would split the groups of {group} weights in {matrix.name}"
    if not _experts_divide(decoder, gpus) and any(e.count % gpus for e in decoder.experts):
        yield f"its experts do not divide among {gpus} GPUs"
