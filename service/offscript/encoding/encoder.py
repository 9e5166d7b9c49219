"""An embedding model behind a bounded cache."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from hashlib import blake2b

import numpy as np

from offscript.arrays import Floats, unit

Model = Callable[[Sequence[str]], Floats]
# Called with the number of texts that are done, and their total.
Progress = Callable[[int, int], None]

CACHED_TEXTS = 20_000
CHUNK_TEXTS = 1_024
# Models read a few hundred tokens. Cutting first spares the tokenizer a pasted log file.
LONGEST_TEXT = 10_000
# Stored in references, so it must never change.
PROBE = "Thank you. Could you confirm order 4821, please? Je réserve pour mardi à 9 h."
# Suffixes that name the 8-bit and the static variant of a model.
INT8, STATIC = ":int8", ":static"
# In 8 bits, another processor's last digit can tip a rounding, and the difference then grows.
SAME_MODEL_COSINE, SAME_INT8_MODEL_COSINE = 0.999, 0.98


class Encoder:
    """Maps texts to unit vectors. Get one from `load_encoder`. Safe to share between threads."""

    def __init__(self, name: str, model: Model, static: Model | None = None) -> None:
        """`static` is a far quicker model, for texts of which the gist is enough."""
        self.name, self.has_static = name, static is not None
        self._model, self._static = model, static or model
        self._cache: OrderedDict[bytes, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def encode(self, texts: Sequence[str], *, progress: Progress | None = None) -> Floats:
        """One row per text. A text's vector does not depend on the others."""
        if not texts:
            return self.encode([PROBE])[:0]
        keys = {text: blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in texts}
        with self._lock:
            vectors = {text: self._cache[key] for text, key in keys.items() if key in self._cache}
            for text in vectors:
                self._cache.move_to_end(keys[text])
        # Texts of like length share a chunk, which the model can then run in few calls.
        new = sorted((text for text in keys if text not in vectors), key=len)
        for start in range(0, len(new), CHUNK_TEXTS):
            chunk = new[start : start + CHUNK_TEXTS]
            vectors |= zip(chunk, (row.tobytes() for row in _run(self._model, chunk)), strict=True)
            with self._lock:
                self._cache.update((keys[text], vectors[text]) for text in chunk)
                while len(self._cache) > CACHED_TEXTS:
                    self._cache.popitem(last=False)
            if progress is not None:
                progress(start + len(chunk), len(new))
        rows = bytearray().join(vectors[text] for text in texts)
        return np.frombuffer(rows, np.float32).reshape(len(texts), -1)

    def gist(self, texts: Sequence[str]) -> Floats:
        """As `encode`, but by the static model if there is one. That is too quick to need the cache."""
        return _run(self._static, texts) if self.has_static and texts else self.encode(texts)


def _run(model: Model, texts: Sequence[str]) -> Floats:
    return unit(np.asarray(model([text[:LONGEST_TEXT] for text in texts]), np.float32))


def fingerprint(encoder: Encoder) -> Floats:
    """What a model makes of a fixed sentence: it identifies the model wherever its files lie."""
    return np.asarray(encoder.encode([PROBE])[0])


def has_fingerprint(encoder: Encoder, expected: Floats) -> bool:
    actual = fingerprint(encoder)
    least = SAME_INT8_MODEL_COSINE if encoder.name.endswith(INT8) else SAME_MODEL_COSINE
    return actual.shape == expected.shape and float(actual @ expected) >= least
