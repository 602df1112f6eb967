"""An encoder of texts: a tokenizer, a network, and the pooling of its tokens' vectors."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peerfuse._types import Array
from peerfuse.errors import InputError
from peerfuse.experts.encoders.files import needed, settings_in
from peerfuse.experts.encoders.networks import Network

USUAL_TOKENS = 512  # the limit, where its files give none
LONGEST_TOKEN = 100  # characters. What lies beyond so many for each token is not even read
PROBES = ("The quick brown fox jumps over the lazy dog.", "Où est ma carte? I paid 25 dollars, and it never came")


class Texts:
    probes = PROBES

    def __init__(self, folder: Path, network: Network) -> None:
        self._network, self._tokenizer = network, _tokenizer_in(folder)
        self._length = network.shapes["input_ids"][1]  # if it is fixed
        limits = (
            self._length,
            settings_in(folder, "sentence_bert_config.json").get("max_seq_length"),
            settings_in(folder, "tokenizer_config.json").get("model_max_length"),
            settings_in(folder, "config.json").get("max_position_embeddings"),
        )
        self.most_tokens = int(min((each for each in limits if each and each < 1e6), default=USUAL_TOKENS))
        self._most_characters = LONGEST_TOKEN * self.most_tokens

        pooling = settings_in(folder, "1_Pooling/config.json")
        self._by_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        self._by_last = pooling.get("pooling_mode_lasttoken") or pooling.get("pooling_mode") == "lasttoken"

    def vectors(self, texts: Sequence[str]) -> Array:
        most = self.most_tokens  # the last token marks the end, so it stays
        tokens = [ids if len(ids) <= most else [*ids[: most - 1], ids[-1]] for ids in map(self._tokens, texts)]
        lengths = np.array([max(1, len(each)) for each in tokens])
        mask = np.arange(self._length or lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        for line, own in zip(ids, tokens, strict=True):
            line[: len(own)] = own

        said = self._network({"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids})
        if said.ndim == 2:
            return said
        if self._by_first or self._by_last:
            return np.asarray(said[np.arange(len(said)), lengths - 1 if self._by_last else 0])
        return np.asarray(np.sum(said, axis=1, where=mask[:, :, None], dtype=np.float32))

    def too_long(self, texts: Sequence[str]) -> int:
        """How many of them lose their end. No token is shorter than a byte, but for those that mark the ends."""
        long = [text for text in texts if len(text.encode(errors="replace")) > self.most_tokens - 4]
        return sum(len(self._tokens(text)) > self.most_tokens or len(text) > self._most_characters for text in long)

    def _tokens(self, text: str) -> list[int]:
        return list(map(int, self._tokenizer.encode(text[: self._most_characters]).ids))


def _tokenizer_in(folder: Path) -> Any:
    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"the encoder in {folder} takes texts, but has no tokenizer.json; save its tokenizer there")
    settings = settings_in(folder, "tokenizer.json") | {"truncation": None, "padding": None}
    tokenizer = needed("tokenizers").Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since its version 1
