from tests.workloads.onnx_models import shell  # noqa: F401
