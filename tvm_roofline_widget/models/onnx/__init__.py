"""ONNX models: their files, and their import."""
