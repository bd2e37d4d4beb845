"""`llm` against real generations of SmolLM2 in ONNX Runtime, on a calibrated machine."""

import tensorplan
from benchmarks.harness import print_table
from corpus.decoders import genai_folder

GENERATED = 32


def row(precision: str, context: int) -> list:
    sizes = {"prompt": context - GENERATED, "generate": GENERATED}
    found = tensorplan.llm(genai_folder(precision), measure=True, **sizes)
    cells = [precision, context, found.method]
    for key, unit in (("ttft_ms", 1), ("tpot_ms", 1), ("memory_bytes", 1e6)):
        predicted, real = getattr(found, key), getattr(found.measured, key)
        cells.append(f"{predicted / unit:,.1f} / {real / unit:,.1f} ({predicted / real - 1:+.0%})")
    return cells


if __name__ == "__main__":
    print("Predicted / measured. Run `tensorplan calibrate` first.\n")
    print_table(
        ("Weights", "Context", "Method", "First token, ms", "Each token, ms", "Peak memory, MB"),
        [row(precision, context) for precision in ("int4", "fp32") for context in (128, 4096)],
    )
