"""What the importers of ONNX and torch share: building Relax code on symbolic sizes."""
