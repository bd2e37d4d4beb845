"""An engine with its settings, as a tuned plan records them."""

from typing import NamedTuple

from tensorplan.records import Record

NARROW_FLOATS = ("bfloat16", "float16")


class Engine(NamedTuple):
    backend: str
    threads: int
    precision: str | None = None  # one of `NARROW_FLOATS`, in which OpenVINO runs float32
    keeps_layout: bool = False  # ONNX Runtime does not interleave the channels of images
    optimize: bool = True  # False runs LiteRT without XNNPACK

    @classmethod
    def read(cls, record: Record) -> "Engine":
        record.allow(cls._fields)
        threads, precision = record.get("threads", int), record.get("precision", str, "") or None
        if not 1 <= threads <= 4096:
            raise record.error("threads", "from 1 to 4096")
        if precision not in (None, *NARROW_FLOATS):
            raise record.error("precision", " or ".join(NARROW_FLOATS))
        return cls(
            record.get("backend", str),
            threads,
            precision,
            record.get("keeps_layout", bool, False),
            record.get("optimize", bool, True),
        )

    def __str__(self) -> str:
        """Without the threads."""
        words = self.precision, self.keeps_layout and "NCHW", not self.optimize and "no XNNPACK"
        return ", ".join(word for word in (self.backend, *words) if word)
