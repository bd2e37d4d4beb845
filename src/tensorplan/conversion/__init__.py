"""A model of another format as a float32 TFLite model, with its images channels last."""

from tensorplan.conversion.converter import to_tflite
from tensorplan.conversion.ports import Converted, PortMapping, with_original_ports

__all__ = ["Converted", "PortMapping", "to_tflite", "with_original_ports"]
