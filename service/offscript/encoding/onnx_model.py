"""A mean-pooled transformer on ONNX Runtime, and a faster static model that is made from it."""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from offscript.arrays import Floats

# As sentence-transformers cuts for MiniLM; the exported tokenizer file says 128.
MAX_TOKENS = 256
# Enough rows to fill the matrix kernels, and few enough to stay in the processor's cache.
CALL_TOKENS = 512
UNQUEUED_TEXTS = 32
MOST_THREADS, NICENESS = 8, 10
CGROUP = Path("/sys/fs/cgroup")
# BERT's vocabulary lists words by frequency from this id on, after its marks and single characters.
FIRST_WORD, BERT_VOCABULARY = 1_996, 30_522
# The mean of these words is taken off every vector. The last of them has half the weight of a rare word.
COMMON_WORDS = 1_000


def thread_count() -> int:
    """Within a container's CPU quota, which the machine's count of cores ignores."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Versions 2 and 1 of cgroups. Without a limit, the quota is "max" or -1.
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in (CGROUP / file).read_text().split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return min(cores, MOST_THREADS)


def _give_way() -> None:
    """Let requests and the stages go ahead of this thread. Only on Linux has a thread its own niceness."""
    if sys.platform == "linux":
        # A sandbox may forbid it.
        with suppress(OSError):
            os.nice(NICENESS)


def runtime() -> Any:
    # ONNX Runtime reads this once, as it is imported, and would otherwise report to its maker.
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
        self.is_bert: bool = self._tokenizer.get_vocab_size() == BERT_VOCABULARY
        options = onnxruntime.SessionOptions()
        # One-thread calls side by side are faster than one call on all threads.
        options.intra_op_num_threads = 1
        # A plan of memory would be kept for each shape of call.
        options.enable_mem_pattern = False
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._threads = ThreadPoolExecutor(thread_count(), "encode", _give_way)

    def __call__(self, texts: Sequence[str]) -> Floats:
        return self.vectors(self.tokens(texts))

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(texts))]

    def vectors(self, tokens: Sequence[list[int]]) -> Floats:
        calls = _equal_lengths(tokens)
        # A few texts are a request to the guard, which must not queue behind a scorer's batch.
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


class StaticModel:
    """A text as the weighted sum of its tokens' vectors, as in model2vec. Each token is embedded once."""

    def __init__(self, transformer: OnnxModel) -> None:
        self._transformer, self._table = transformer, dict[int, Floats]()
        ((self._opening, self._closing),) = transformer.tokens([""])
        self._centre = self._alone(range(FIRST_WORD, FIRST_WORD + COMMON_WORDS)).mean(axis=0)

    def __call__(self, texts: Sequence[str]) -> Floats:
        tokens = self._transformer.tokens(texts)
        # Two threads may embed the same token at once, and they get the same vector.
        if new := [token for token in set().union(*tokens) if token not in self._table]:
            rank = (np.array(new, np.float32) - FIRST_WORD).clip(0) + 1
            weighted = (self._alone(new) - self._centre) * (rank / (rank + COMMON_WORDS))[:, None]
            self._table.update(zip(new, weighted, strict=True))
        return np.array([np.add.reduce([self._table[token] for token in ids]) for ids in tokens])

    def _alone(self, ids: Iterable[int]) -> Floats:
        return self._transformer.vectors([[self._opening, token, self._closing] for token in ids])
