"""Our corrections of, and additions to, the converters that TVM has for ONNX operators."""
