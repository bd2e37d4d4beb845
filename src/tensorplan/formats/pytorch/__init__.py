"""PyTorch: programs from `torch.export`, and language models traced from their `config.json`.

Reading a program needs no PyTorch. Only `exporting` and `tracing` import it.
"""

from tensorplan.formats.pytorch.archive import read

__all__ = ["read"]
