"""A text as the weighted sum of its tokens' vectors, as in model2vec. Word order is lost."""

import threading
from collections.abc import Sequence

import numpy as np

from offscript.arrays import Floats, Ints
from offscript.encoding.onnx_model import OnnxModel

# BERT's vocabulary lists words by frequency from this id on, after its marks and single characters.
FIRST_WORD = 1_996
# What these share is taken off every vector. The last of them has half the weight of a rare word.
COMMON_WORDS = 1_000


class StaticModel:
    """A token's vector is what the transformer makes of it alone, the first time that it is seen."""

    def __init__(self, transformer: OnnxModel) -> None:
        self._transformer = transformer
        ((self._opening, self._closing),) = transformer.tokens([""])
        self._centre = self._alone(np.arange(FIRST_WORD, FIRST_WORD + COMMON_WORDS)).mean(axis=0)
        self._table = np.zeros((transformer.vocabulary_size, len(self._centre)), np.float32)
        self._is_known = np.zeros(len(self._table), bool)
        self._lock = threading.Lock()

    def __call__(self, texts: Sequence[str]) -> Floats:
        tokens = self._transformer.tokens(texts)
        used = np.unique(np.concatenate(tokens))
        with self._lock:
            if len(new := used[~self._is_known[used]]):
                rank = (new - FIRST_WORD).clip(0) + 1
                self._table[new] = (self._alone(new) - self._centre) * (rank / (rank + COMMON_WORDS))[:, None]
                self._is_known[new] = True
        return np.array([self._table[ids].sum(axis=0) for ids in tokens])

    def _alone(self, ids: Ints) -> Floats:
        return self._transformer.vectors([[self._opening, one, self._closing] for one in ids.tolist()])
