"""Find a model by name or folder."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub as hub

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
# Part of a cached 8-bit copy's name. Raise it when `quantised` changes.
RECIPE = 1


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
    """The encoder's model, in the precision of the named model where it can run in that precision."""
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
    try:
        encoder = Encoder(name, *_models(name))
        fingerprint(encoder)
    except OffscriptError:
        raise
    # The hub, the tokenizer and both runtimes each raise their own kinds, some a bare Exception.
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].split(". ")[0].rstrip(".")
        remedy = "the folder must hold a sentence-transformers model, or tokenizer.json and onnx/model.onnx"
        if not Path(source := _split(name)[0]).is_dir():
            download = f"run `hf download {source} --local-dir FOLDER` on a connected machine"
            remedy = f"check the name and the network, or {download} and pass --encoder FOLDER"
        raise OffscriptError(f"Cannot load the encoder {source} ({cause}): {remedy}.") from error
    return encoder


def _models(name: str) -> tuple[Model, Model | None]:
    """The model, and in 8 bits also its static form."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # The runtimes are slow to import, and `convert` and `send` need neither.
    from offscript.encoding.onnx_model import OnnxModel, StaticModel, thread_count

    # The tokenizer's pool.
    os.environ.setdefault("RAYON_NUM_THREADS", str(thread_count()))
    source, variant = _split(name)
    folder = Path(source)
    weights, tokenizer = _weights_in(folder), folder / "tokenizer.json"
    if source == EXACT_ENCODER:
        weights, tokenizer = map(_download, _DEFAULT_FILES)
    if weights is not None and variant == INT8:
        with quantised_file(weights) as small:
            model = OnnxModel(small, tokenizer)
        return model, StaticModel(model) if model.is_bert else None
    if weights is not None:
        model = OnnxModel(weights, tokenizer)
        return StaticModel(model) if variant else model, None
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

    # The progress bar would land in the service's log.
    disable_progress_bar()
    try:
        # Given the chance, the library would ask the hub at every start.
        transformer = SentenceTransformer(name, local_files_only=True)
    except (OSError, ValueError):
        if folder.is_dir():
            raise
        transformer = SentenceTransformer(name)
    return partial(transformer.encode, batch_size=64, show_progress_bar=False), None


def _weights_in(folder: Path) -> Path | None:
    # modules.json may ask for other pooling than the mean, which only its own library knows.
    if (folder / "modules.json").exists():
        return None
    return next((p for p in (folder / "onnx/model.onnx", folder / "model.onnx") if p.is_file()), None)


def _download(file: str) -> Path:
    # Even for a cached file, a download would first call the hub.
    if isinstance(cached := hub.try_to_load_from_cache(EXACT_ENCODER, file, revision=_DEFAULT_REVISION), str):
        return Path(cached)
    return Path(hub.hf_hub_download(EXACT_ENCODER, file, revision=_DEFAULT_REVISION))


@contextmanager
def quantised_file(weights: Path) -> Iterator[Path]:
    """The 8-bit copy, cached because it takes two seconds to make. A session would keep bytes in memory."""
    with weights.open("rb") as file:
        name = f"{hashlib.file_digest(file, 'sha256').hexdigest()}-{RECIPE}.onnx"
    with ExitStack() as scratch:
        try:
            target = _written(weights, hub.cached_assets_path("offscript", "int8") / name)
        except OSError:
            # The cache may be read-only.
            target = _written(weights, Path(scratch.enter_context(TemporaryDirectory()), name))
        yield target


def _written(weights: Path, target: Path) -> Path:
    if not target.is_file():
        from offscript.encoding.quantising import quantised

        # Processes that start together each write their own file, so that none reads half a file.
        with TemporaryDirectory(dir=target.parent) as scratch:
            with Path(scratch, target.name).open("wb") as file:
                file.write(quantised(weights))
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).replace(target)
    return target
