"""ONNX models in float16 or bfloat16, with float32 where ranges or exactness need it."""
