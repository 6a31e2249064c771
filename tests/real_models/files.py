"""ONNX files as ONNX Runtime's tools write them. Each tool reads one path and writes another."""

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer


def saved_by_a_session(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(onnx.load(source).SerializeToString(), options)


def fused_as_bert(source, path):
    optimizer.optimize_model(str(source), "bert").save_model_to_file(str(path))


def in_int8(source, path):
    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes weights, and trips over their shapes.
    quantization.quantize_dynamic(model, path)


def in_4_bits(source, path):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


TOOLS = {"session": saved_by_a_session, "fused": fused_as_bert, "int8": in_int8, "4bit": in_4_bits}


def outputs(path, inputs):
    """What ONNX Runtime makes of the file."""
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})
