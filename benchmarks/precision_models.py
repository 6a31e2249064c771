"""The models of benchmarks/precision.py, with their real weights, and real inputs for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import skimage
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from benchmarks.optimize_models import exported, minilm

Feeds = list[dict[str, Any]]
PHOTOS = [
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"),
    *("camera.png", "coins.png", "brick.png", "grass.png", "hubble_deep_field.jpg", "retina.jpg"),
    *("ihc.png", "moon.png", "page.png", "clock_motion.png", "gravel.png"),
]
"""They ship with scikit-image."""
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TOKENS, TEXTS = 128, 16


def resnet50() -> tuple[Any, Feeds, Feeds]:
    """Microsoft's ResNet-50. It is given half of the photos, and tested on crops of the others."""
    model, feed = exported("resnet", 1, 3, 224, 224)

    def crop(photo: str, left: float, top: float, share: float) -> dict[str, Any]:
        image = Image.open(Path(skimage.data.data_dir, photo)).convert("RGB")
        side = share * min(image.size)
        x, y = left * (image.width - side), top * (image.height - side)
        pixels = np.asarray(image.resize((224, 224), box=(x, y, x + side, y + side))) / 255
        planes = ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
        return dict.fromkeys(feed, np.ascontiguousarray(planes, "float32"))

    crops = (0.5, 0.5, 1.0), (0.2, 0.3, 0.7), (0.8, 0.6, 0.7), (0.5, 0.2, 0.5)
    given = [crop(photo, *each) for photo in PHOTOS[::2] for each in crops[:2]]
    return model, given, [crop(photo, *each) for photo in PHOTOS[1::2] for each in crops]


def minilm_on_texts() -> tuple[Any, Feeds, Feeds]:
    """all-MiniLM-L6-v2, on the starts of the topics in Python's own help."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.no_padding()
    encoded = (tokenizer.encode(text).ids for _, text in sorted(topics.items()))
    whole = (np.array([ids]) for ids in dict.fromkeys(map(tuple, encoded)) if len(ids) == TOKENS)
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in itertools.islice(whole, 3 * TEXTS)
    ]
    return minilm()[0], feeds[:TEXTS], feeds[TEXTS:]


MODELS: dict[str, Callable[[], tuple[Any, Feeds, Feeds]]] = {
    "resnet50": resnet50,
    "minilm": minilm_on_texts,
}
PUBLISHED_INT8 = {"minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")}
"""Made by ONNX Runtime's tools too. The fastest and the most exact of its models count."""
