"""A mean-pooled transformer on ONNX Runtime."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from offscript.arrays import Floats
from offscript.encoding.threads import give_way, thread_count

# As sentence-transformers cuts for MiniLM; the exported tokenizer file says 128.
MAX_TOKENS = 256
# Enough rows to fill the matrix kernels, and few enough to stay in the processor's cache.
CALL_TOKENS = 512
UNQUEUED_TEXTS = 32


def runtime() -> Any:
    # It reads this once, as it is imported, and would otherwise report to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxModel:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        onnxruntime = runtime()
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self.vocabulary_size: int = self._tokenizer.get_vocab_size()
        options = onnxruntime.SessionOptions()
        # One-thread calls side by side are faster than one call on all threads.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._threads = ThreadPoolExecutor(thread_count(), "encode", give_way)

    def __call__(self, texts: Sequence[str]) -> Floats:
        return self.vectors(self.tokens(texts))

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(texts))]

    def vectors(self, tokens: Sequence[list[int]]) -> Floats:
        calls = _equal_lengths(tokens)
        # A few texts are someone waiting for the guard, who must not queue behind a scorer's batch.
        each = map if len(tokens) <= UNQUEUED_TEXTS else self._threads.map
        pooled = each(lambda rows: self._pool([tokens[row] for row in rows]), calls)
        return np.concatenate(list(pooled))[np.argsort(np.concatenate(calls))]

    def _pool(self, tokens: list[list[int]]) -> Floats:
        ids = np.array(tokens, np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        return np.asarray(states.mean(axis=1))


def _equal_lengths(tokens: Sequence[list[int]]) -> list[list[int]]:
    """Rows for each call. Without padding no work is wasted, and no text can affect another."""
    by_length = defaultdict(list)
    for row, ids in enumerate(tokens):
        by_length[len(ids)].append(row)
    calls = []
    for length, rows in sorted(by_length.items(), reverse=True):
        size = max(1, CALL_TOKENS // length)
        calls += [rows[start : start + size] for start in range(0, len(rows), size)]
    return calls
