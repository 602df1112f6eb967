"""Small ONNX encoders made on the spot, and texts and images that they can tell apart."""

import json

import numpy as np
import onnx
import onnx.parser
import pandas as pd
from PIL import Image

TOPICS = ("card", "loan", "rent", "fees", "cash", "bill")
WORDS = ["[UNK]", *(f"{topic}{n}" for topic in TOPICS for n in range(4)), *(f"word{n}" for n in range(20))]
COLOURS = {"blue": (40, 60, 200), "green": (40, 200, 60), "red": (200, 60, 40)}
WIDTH, MOST_TOKENS = 16, 12


def word_vectors(seed=0):
    return np.random.default_rng(seed).normal(size=(len(WORDS), WIDTH)).astype(np.float32)


def vectors_of(texts, seed=0):
    """What the text encoder should give, worked out without it."""
    sums = [word_vectors(seed)[[WORDS.index(word) for word in text.split()]].sum(axis=0) for text in texts]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _save(folder, signature, lines, **constants):
    folder.mkdir(parents=True)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {signature} {{ {lines} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, folder / "model.onnx")


def tokenizer_settings():
    model = {"type": "WordLevel", "vocab": {word: place for place, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    parts = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder"))
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model, **parts}


def text_encoder(folder, seed=0):
    """It looks up a vector for each word."""
    signature = f"(int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, T, {WIDTH}] last_hidden_state)"
    _save(folder, signature, "last_hidden_state = Gather(table, input_ids)", table=word_vectors(seed))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_settings()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": MOST_TOKENS}))
    return folder


def image_encoder(folder, seed=0):
    """One convolution, on images of 8 by 8."""
    filters = np.random.default_rng(seed).normal(size=(WIDTH, 3, 3, 3)).astype(np.float32)
    signature = f"(float[N, 3, 8, 8] pixel_values) => (float[N, {WIDTH}, 6, 6] last_hidden_state)"
    _save(folder, signature, "z = Conv(pixel_values, filters) last_hidden_state = Relu(z)", filters=filters)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return folder


def memos(count, seed=0, topics=TOPICS):
    """Three words of each text's five are of its topic."""
    draws = np.random.default_rng(seed)
    y = np.resize(topics, count)
    words = [[*(f"{topic}{n}" for n in draws.integers(0, 4, 3)), *draws.choice(WORDS[-20:], 2)] for topic in y]
    return pd.DataFrame({"memo": [" ".join(draws.permutation(each)) for each in words], "y": y})


def pictures(count, seed=0, size=8):
    y = np.resize(list(COLOURS), count)
    noise = np.random.default_rng(seed).integers(-40, 40, (count, size, size, 3))
    return (np.array([COLOURS[name] for name in y])[:, None, None] + noise).astype(np.uint8), y


def picture_folder(folder, count, seed=0, sizes=(8,)):
    """With a subfolder for each class."""
    for size in sizes:
        for place, (image, name) in enumerate(zip(*pictures(count // len(sizes), seed, size), strict=True)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / name / f"{size}-{place}.png")
    return folder
