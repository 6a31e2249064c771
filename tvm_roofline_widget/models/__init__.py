"""Turns a module, an ONNX file, a torch export or a library, and its inputs, into a Workload."""
