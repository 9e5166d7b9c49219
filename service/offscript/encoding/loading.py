"""Find a model by name or folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from offscript.encoding.encoder import Encoder, Model, fingerprint
from offscript_consumers.errors import OffscriptError

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
INT8_ENCODER = "all-MiniLM-L6-v2-int8"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_FILES = ("onnx/model.onnx", "tokenizer.json")


def load_encoder(model: str | os.PathLike[str] | None = None) -> Encoder:
    """The default encoder, a sentence-transformers model by name, or a model in a folder.

    Downloads a named model once. Raises OffscriptError, which says how to get the model.
    """
    name = DEFAULT_ENCODER if model is None else os.fspath(model)
    if Path(name).expanduser().is_dir():
        return _load(str(Path(name).expanduser().resolve()))
    if name.startswith(("/", ".", "~")) or Path(name).is_absolute():
        raise OffscriptError(f"The model folder {name} does not exist.")
    return _load(DEFAULT_ENCODER if name == "all-MiniLM-L6-v2" else name)


@cache
def _load(name: str) -> Encoder:
    with _explained(name):
        encoder = Encoder(name, _model(name))
        fingerprint(encoder)
    return encoder


def _model(name: str) -> Model:
    # The runtimes are slow to import, and `convert` and `send` need neither.
    from offscript.encoding.onnx_model import OnnxModel

    if name == DEFAULT_ENCODER:
        return OnnxModel(*map(_download, _DEFAULT_FILES))
    if name == INT8_ENCODER:
        from offscript.encoding.quantising import quantised

        exact, tokenizer = map(_download, _DEFAULT_FILES)
        return OnnxModel(quantised(exact), tokenizer)
    folder = Path(name)
    weights = next((p for p in (folder / "onnx/model.onnx", folder / "model.onnx") if p.is_file()), None)
    # modules.json may ask for other pooling than the mean, which only its own library knows.
    if weights is not None and not (folder / "modules.json").exists():
        return OnnxModel(weights, folder / "tokenizer.json")
    if find_spec("sentence_transformers") is None:
        raise OffscriptError(
            f"The encoder {name} needs the sentence-transformers extra: "
            "run pip install '.[sentence-transformers]' in Offscript's folder."
        )
    from sentence_transformers import SentenceTransformer

    transformer = SentenceTransformer(name, local_files_only=folder.is_dir())
    return partial(transformer.encode, batch_size=64, show_progress_bar=False)


def _download(file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(DEFAULT_ENCODER, file, revision=_DEFAULT_REVISION))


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
