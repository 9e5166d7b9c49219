"""Keep the 8-bit copy of a model beside the downloads, since making it takes two seconds."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import cached_assets_path

# Raise it when `quantised` changes.
RECIPE = 1


@contextmanager
def quantised_file(weights: Path) -> Iterator[Path]:
    """A file and not bytes, because a session that is given bytes keeps them."""
    with weights.open("rb") as file:
        name = f"{hashlib.file_digest(file, 'sha256').hexdigest()}-{RECIPE}.onnx"
    kept = None
    # The cache may be read-only.
    with suppress(OSError):
        kept = _written(weights, cached_assets_path("offscript", "int8") / name)
    if kept is not None:
        yield kept
    else:
        with tempfile.TemporaryDirectory(prefix="offscript-") as scratch:
            yield _written(weights, Path(scratch, name))


def _written(weights: Path, target: Path) -> Path:
    if target.is_file():
        return target
    from offscript.encoding.quantising import quantised

    # Copies that start together each write their own, and none reads half of one.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        with Path(scratch, target.name).open("wb") as file:
            file.write(quantised(weights))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(target)
    return target
