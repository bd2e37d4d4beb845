"""SmolLM2 as ONNX Runtime GenAI's builder writes it."""

import subprocess
import sys
from pathlib import Path

from corpus import FOLDER

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def genai_folder(precision: str) -> Path:
    """`precision` is int4 or fp32. It is built on first use."""
    folder = FOLDER / f"smollm2-genai-{precision}"
    if not (folder / "genai_config.json").exists():
        flags = [
            "-m",
            REPO,
            "-o",
            folder,
            "-p",
            precision,
            "-e",
            "cpu",
            "-c",
            FOLDER / "genai-cache",
        ]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run(
            [*builder, *flags, "--extra_options", "hf_token=false"], check=True, capture_output=True
        )
    return folder
