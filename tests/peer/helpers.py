"""ONNX models with named layers, whose work can be worked out by hand."""

from tests.check.helpers import model_of, normal

PIXELS = 16 * 16
STEM, BLOCK, HEAD = 2 * 16 * 3 * 9 * PIXELS, 2 * 16 * 16 * 9 * PIXELS, 2 * 16 * 10
"""The multiply-adds of `network`, as FLOPs."""
IMAGE = normal(1, 3, 16, 16)


def network(last="Softmax"):
    """ONNX Runtime folds its norm, fuses its sum and its ReLUs, and blocks its channels."""
    text = f"""g (float[1,3,16,16] x) => (float[1,10] y) {{
        [stem] a = Conv<pads=[1,1,1,1]>(x, w1)
        [norm] b = BatchNormalization(a, one, shift, shift, one)
        [act1] c = Relu(b)
        [block] d = Conv<pads=[1,1,1,1]>(c, w2)
        [skip] e = Add(d, c)
        [act2] f = Relu(e)
        [pool] g = GlobalAveragePool(f)
        [flat] h = Flatten(g)
        [head] i = MatMul(h, w3)
        [last] y = {last}(i) }}"""
    return model_of(text, **_WEIGHTS)


_WEIGHTS = {
    "w1": normal(16, 3, 3, 3) / 5,
    "w2": normal(16, 16, 3, 3) / 12,
    "w3": normal(16, 10) / 4,
    "one": abs(normal(16)) + 1,
    "shift": normal(16),
}
