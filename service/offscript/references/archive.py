"""The reference file: a zip archive of JSON and NumPy arrays, with a hash over all of it."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from offscript import detector
from offscript_consumers.errors import OffscriptError

MOST_BYTES = 512 * 1024 * 1024
_MANIFEST, _DIALOGUES, _ARRAYS = "manifest.json", "dialogues.jsonl", "arrays/"
_UNZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True, eq=False)
class Archive:
    name: str
    encoder: str
    exemplars: int
    dialogues: list[dict[str, Any]]
    arrays: Mapping[str, Any]
    # The version of the detector that made the arrays.
    format: int

    @property
    def is_outdated(self) -> bool:
        return self.format < detector.VERSION


def pack(archive: Archive) -> bytes:
    """Equal archives give equal bytes."""
    members = {_DIALOGUES: "".join(json.dumps(d) + "\n" for d in archive.dialogues).encode()}
    for name, array in archive.arrays.items():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members[f"{_ARRAYS}{name}.npy"] = buffer.getvalue()
    manifest = {key: getattr(archive, key) for key in ("format", "name", "encoder", "exemplars")}
    members[_MANIFEST] = json.dumps({**manifest, "sha256": _hash(manifest, members)}, indent=1).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
        for name, data in sorted(members.items()):
            zipped.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack(data: bytes, label: str) -> tuple[Archive, str]:
    """The archive and its hash. `label` names the source in errors."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MOST_BYTES:
                raise OffscriptError(f"{label} unpacks to more than {MOST_BYTES >> 20} MiB.")
            members = {name: zipped.read(name) for name in zipped.namelist()}
        manifest = json.loads(members.pop(_MANIFEST))
        if manifest["format"] > detector.VERSION:
            raise OffscriptError(f"{label} was written by a newer Offscript: upgrade to read it.")
        if (sha256 := manifest.pop("sha256")) != _hash(manifest, members):
            raise OffscriptError(f"{label} does not match its own hash: copy it again, or rebuild it.")
        # Stored arguments may hold NaN, which only the standard library's JSON reads.
        dialogues = [json.loads(line) for line in members.pop(_DIALOGUES).splitlines()]
        arrays = {
            name.removeprefix(_ARRAYS).removesuffix(".npy"): np.load(io.BytesIO(array), allow_pickle=False)
            for name, array in members.items()
        }
        return msgspec.convert(manifest | {"dialogues": dialogues, "arrays": arrays}, Archive), sha256
    except (*_UNZIP_ERRORS, LookupError, MemoryError, TypeError, ValueError, msgspec.ValidationError):
        raise OffscriptError(
            f"{label} is damaged or is not a reference file: make one with `offscript reference build`."
        ) from None


def is_archive(path: Path) -> bool:
    """Whether a file that may also be a log is a reference."""
    return path.is_file() and zipfile.is_zipfile(path) and zipfile.Path(path, _MANIFEST).exists()


def _hash(manifest: Mapping[str, Any], members: Mapping[str, bytes]) -> str:
    parts = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    return hashlib.sha256(json.dumps([manifest, parts], sort_keys=True).encode()).hexdigest()
