"""Find a model by name or folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from offscript.encoding.encoder import INT8, STATIC, Encoder, Model, fingerprint
from offscript_consumers.errors import OffscriptError

EXACT_ENCODER = "Xenova/all-MiniLM-L6-v2"
DEFAULT_ENCODER = EXACT_ENCODER + INT8
_ALIASES = {
    "all-MiniLM-L6-v2": EXACT_ENCODER,
    "all-MiniLM-L6-v2-int8": DEFAULT_ENCODER,
    "static": EXACT_ENCODER + STATIC,
}
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_FILES = ("onnx/model.onnx", "tokenizer.json")


def load_encoder(model: str | os.PathLike[str] | None = None) -> Encoder:
    """The default encoder, a sentence-transformers model by name, or a model in a folder.

    The default is all-MiniLM-L6-v2 in 8 bits, and that name gives it at full precision.
    Downloads a named model once. Raises OffscriptError, which says how to get the model.
    """
    name = DEFAULT_ENCODER if model is None else os.fspath(model)
    name = _ALIASES.get(name, name)
    source, variant = _split(name)
    if Path(source).expanduser().is_dir():
        return _load(str(Path(source).expanduser().resolve()) + variant)
    if source.startswith(("/", ".", "~")) or Path(source).is_absolute():
        raise OffscriptError(f"The model folder {source} does not exist.")
    return _load(_ALIASES.get(source, source) + variant)


def exact(encoder: Encoder) -> Encoder:
    """The same model at full precision."""
    source, variant = _split(encoder.name)
    return _load(source) if variant else encoder


def in_precision_of(name: str, encoder: Encoder) -> Encoder:
    """The encoder's model, in 8 bits or static if the named one is and this one can be."""
    if not (variant := _split(_ALIASES.get(name, name))[1]):
        return exact(encoder)
    source = _split(encoder.name)[0]
    is_onnx = source == EXACT_ENCODER or _weights_in(Path(source)) is not None
    return _load(source + variant) if is_onnx else encoder


def _split(name: str) -> tuple[str, str]:
    variant = next((ending for ending in (INT8, STATIC) if name.endswith(ending)), "")
    return name.removesuffix(variant), variant


@cache
def _load(name: str) -> Encoder:
    with _explained(_split(name)[0]):
        encoder = Encoder(name, _model(name))
        fingerprint(encoder)
    return encoder


def _model(name: str) -> Model:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # The runtimes are slow to import, and `convert` and `send` need neither.
    from offscript.encoding.onnx_model import OnnxModel
    from offscript.encoding.quantised_files import quantised_file
    from offscript.encoding.static_model import StaticModel
    from offscript.encoding.threads import thread_count

    # The tokenizer's pool.
    os.environ.setdefault("RAYON_NUM_THREADS", str(thread_count()))
    source, variant = _split(name)
    folder = Path(source)
    weights, tokenizer = _weights_in(folder), folder / "tokenizer.json"
    if source == EXACT_ENCODER:
        weights, tokenizer = map(_download, _DEFAULT_FILES)
    if weights is not None and variant == INT8:
        with quantised_file(weights) as small:
            return OnnxModel(small, tokenizer)
    if weights is not None:
        return StaticModel(OnnxModel(weights, tokenizer)) if variant else OnnxModel(weights, tokenizer)
    if variant:
        how = "in 8 bits" if variant == INT8 else "as static"
        raise OffscriptError(f"Only the default model and ONNX folders run {how}: leave out {variant}.")
    if find_spec("sentence_transformers") is None:
        raise OffscriptError(
            f"The encoder {name} needs the sentence-transformers extra: "
            "run pip install '.[sentence-transformers]' in Offscript's folder."
        )
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count()))
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    # Its bar would land in the service's log.
    disable_progress_bar()
    try:
        # Given the chance, it would ask the hub at every start.
        transformer = SentenceTransformer(name, local_files_only=True)
    except (OSError, ValueError):
        if folder.is_dir():
            raise
        transformer = SentenceTransformer(name)
    return partial(transformer.encode, batch_size=64, show_progress_bar=False)


def _weights_in(folder: Path) -> Path | None:
    # modules.json may ask for other pooling than the mean, which only its own library knows.
    if (folder / "modules.json").exists():
        return None
    return next((p for p in (folder / "onnx/model.onnx", folder / "model.onnx") if p.is_file()), None)


def _download(file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # Even for a file that it has, a download would first call the hub.
    cached = try_to_load_from_cache(EXACT_ENCODER, file, revision=_DEFAULT_REVISION)
    return Path(
        cached
        if isinstance(cached, str)
        else hf_hub_download(EXACT_ENCODER, file, revision=_DEFAULT_REVISION)
    )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OffscriptError:
        raise
    # The hub, the tokenizer and both runtimes each raise their own kinds, some a bare Exception.
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].split(". ")[0].rstrip(".")
        remedy = (
            "the folder must hold a sentence-transformers model, or tokenizer.json and onnx/model.onnx"
            if Path(name).is_dir()
            else f"check the name and the network, or run `hf download {name} --local-dir FOLDER` "
            "on a connected machine and pass --encoder FOLDER"
        )
        raise OffscriptError(f"Cannot load the encoder {name} ({cause}): {remedy}.") from error
