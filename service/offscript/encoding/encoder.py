"""An embedding model behind a bounded cache."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from offscript.arrays import Floats

Model = Callable[[Sequence[str]], Floats]
# Told how many of how many texts are done.
Progress = Callable[[int, int], None]

CACHED_TEXTS = 30_000
CHUNK_TEXTS = 1_024
# Models read a few hundred tokens. Cutting first spares the tokenizer a pasted log file.
LONGEST_TEXT = 10_000
# Stored in references, so it must never change.
PROBE = "Thank you. Could you confirm order 4821, please? Je réserve pour mardi à 9 h."
# The endings of the names of an 8-bit encoder and of a static one.
INT8, STATIC = ":int8", ":static"
# In 8 bits, another processor's last digit can tip a rounding, and the difference then grows.
SAME_MODEL_COSINE, SAME_INT8_MODEL_COSINE = 0.999, 0.98


class Encoder:
    """Maps texts to unit vectors. Get one from `load_encoder`. Safe to share between threads."""

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self._model = model
        self._cache: OrderedDict[bytes, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def encode(self, texts: Sequence[str], *, progress: Progress | None = None) -> Floats:
        """One row per text. A text's vector does not depend on the others."""
        if not texts:
            return self.encode([PROBE])[:0]
        distinct = {text: _key(text) for text in texts}
        with self._lock:
            vectors = {text: self._recall(key) for text, key in distinct.items() if key in self._cache}
        # Texts of like length share a chunk, which the model can then run in few calls.
        new = sorted((text for text in distinct if text not in vectors), key=len)
        for start in range(0, len(new), CHUNK_TEXTS):
            chunk = new[start : start + CHUNK_TEXTS]
            fresh = {text: row.tobytes() for text, row in zip(chunk, self._run(chunk), strict=True)}
            vectors.update(fresh)
            self._remember({distinct[text]: vector for text, vector in fresh.items()})
            if progress is not None:
                progress(start + len(chunk), len(new))
        rows = bytearray().join(vectors[text] for text in texts)
        return np.frombuffer(rows, np.float32).reshape(len(texts), -1)

    def _run(self, texts: Sequence[str]) -> Floats:
        vectors = np.asarray(self._model([text[:LONGEST_TEXT] for text in texts]), np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))

    def _recall(self, key: bytes) -> bytes:
        self._cache.move_to_end(key)
        return self._cache[key]

    def _remember(self, vectors: dict[bytes, bytes]) -> None:
        with self._lock:
            self._cache.update(vectors)
            while len(self._cache) > CACHED_TEXTS:
                self._cache.popitem(last=False)


def fingerprint(encoder: Encoder) -> Floats:
    """What a model makes of a fixed sentence: it identifies the model wherever its files lie."""
    return np.asarray(encoder.encode([PROBE])[0])


def has_fingerprint(encoder: Encoder, expected: Floats) -> bool:
    actual = fingerprint(encoder)
    least = SAME_INT8_MODEL_COSINE if encoder.name.endswith(INT8) else SAME_MODEL_COSINE
    return actual.shape == expected.shape and float(actual @ expected) >= least


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()
