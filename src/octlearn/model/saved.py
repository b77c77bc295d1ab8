"""A model as a directory of files, which is written atomically."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.model.backends import InferenceFunction, create_onnx_backend, create_svm_backend
from octlearn.model.card import CARD_FILE, ModelCard, create_damaged_error, read_card
from octlearn.model.ood import FeatureDistribution
from octlearn.model.record import RECORD_SUFFIX, TrainingRecord, read_record
from octlearn.utils.atomic import check_writable, write_atomically
from octlearn.utils.paths import StrPath, get_sidecar_path, to_absolute_path
from octlearn.utils.text import format_truncated_list

GRAPH_FILE, WEIGHTS_FILE, DISTRIBUTION_FILE = "model.onnx", "weights.safetensors", "spread.safetensors"
STARTER_DIRECTORY = Path(__file__).with_name("starter")
# Sidecar files that `train` writes next to a model directory.
REPORT_SUFFIX, SUSPECTS_SUFFIX = ".report.html", ".suspects.csv"
_MODEL_FILES = {CARD_FILE, GRAPH_FILE, WEIGHTS_FILE, DISTRIBUTION_FILE, ".DS_Store"}


@dataclass(repr=False)
class SavedModel:
    card: ModelCard
    path: Path | None = None
    # The contents of a model that was trained in this process.
    _files: Mapping[str, bytes] | None = None
    _record: TrainingRecord | None = None

    @classmethod
    def load(cls, path: StrPath) -> Self:
        directory = resolve_model_directory(path)
        return cls(read_card(directory), directory)

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @property
    def name(self) -> str:
        """The model's directory, for messages."""
        return str(self.path or "This model")

    def require_network(self) -> None:
        if self.card.kind != "network":
            raise OctlearnError(f"{self.name}: it is an SVM, with no network. Train another --method.")

    @cached_property
    def record(self) -> TrainingRecord | None:
        return self._record or (read_record(self.path, self.card.files.values()) if self.path else None)

    def may_have_learned(self, table: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows whose labels it may know, which therefore can't test a model built on it."""
        record = self.record
        if not record or record.has_unknown_source:
            return np.ones(len(table), bool)
        return record.learned_scans.contains_scans(table) | record.learned_patients.contains_patients(table.patient)

    @cached_property
    def infer(self) -> InferenceFunction:
        """The model's backend, after checking that the card agrees with it."""
        content = self.read(WEIGHTS_FILE if self.card.kind == "hog-svm" else GRAPH_FILE)
        infer = create_svm_backend(content) if self.card.kind == "hog-svm" else create_onnx_backend(content)
        size = self.card.preprocessing.height, self.card.preprocessing.width
        try:
            is_consistent = infer(np.zeros((1, *size), np.uint8))[0].shape == (1, len(self.classes))
        except Exception:  # ONNX Runtime's errors have no common base class.
            is_consistent = False
        if not is_consistent:
            raise create_damaged_error(Path(self.path or "") / CARD_FILE)
        return infer

    @cached_property
    def feature_distribution(self) -> FeatureDistribution | None:
        return (
            FeatureDistribution.from_bytes(self.read(DISTRIBUTION_FILE))
            if DISTRIBUTION_FILE in self.card.files
            else None
        )

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Write the directory and, next to it, the training record. A failure leaves an earlier model intact."""
        directory = to_absolute_path(path)
        validate_model_directory(directory, overwrite)
        files = {CARD_FILE: self._serialize_card()} | {n: self.read(n) for n in self.card.files}
        backup_directory = get_sidecar_path(directory, f".replaced-{secrets.token_hex(4)}")
        if record := self.record:
            with write_atomically(get_sidecar_path(directory, RECORD_SUFFIX)) as temporary_path:
                temporary_path.write_bytes(record.model_dump_json().encode())
                _write_directory(directory, files, backup_directory, overwrite)
        else:
            _write_directory(directory, files, backup_directory, overwrite)
        self.path = directory

    def compute_hash(self) -> str:
        """Return the SHA-256 of model.json, which holds the checksums of the other files."""
        return compute_checksum(
            (self.path / CARD_FILE).read_bytes() if self.path and not self._files else self._serialize_card()
        )

    def _serialize_card(self) -> bytes:
        return self.card.model_dump_json(indent=2, by_alias=True).encode()

    def __repr__(self) -> str:
        return f"<octlearn model of {', '.join(self.classes)}, {f'in {self.path}' if self.path else 'not saved'}>"

    def read(self, name: str) -> bytes:
        """Return the content of one of the model's files, after verifying its checksum."""
        if self._files:
            return self._files[name]
        file = Path(self.path or "") / name
        content = file.read_bytes() if file.is_file() else b""
        if (name, compute_checksum(content)) not in self.card.files.items():
            raise create_damaged_error(file)
        return content


def resolve_model_directory(path: StrPath) -> Path:
    """`starter` names the bundled model, unless the working directory has an entry of that name."""
    return (
        STARTER_DIRECTORY
        if os.fspath(path) == STARTER_DIRECTORY.name and not os.path.lexists(path)
        else to_absolute_path(path)
    )


def load_encoder() -> SavedModel:
    """Return the model whose features are the bundled encoder's. The starter is that encoder with a linear layer."""
    return SavedModel.load(STARTER_DIRECTORY)


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def validate_model_directory(directory: Path, overwrite: bool) -> None:
    """Raise if saving a model in `directory` would lose a file."""
    if directory.is_file():
        raise OctlearnError(f"{directory}: this is a file, and a model is a directory. Choose another --out.")
    existing = set(os.listdir(directory)) if directory.exists() else set()
    if CARD_FILE in existing and not overwrite:
        raise OctlearnError(f"{directory}: a model already exists here. Choose another --out, or add --overwrite.")
    if other_files := existing - _MODEL_FILES if CARD_FILE in existing else existing:
        names = format_truncated_list(sorted(other_files), 3)
        raise OctlearnError(f"{directory}: it holds other files ({names}). Choose another --out.")
    check_writable(directory)


def _write_directory(directory: Path, files: Mapping[str, bytes], backup_directory: Path, overwrite: bool) -> None:
    try:
        with write_atomically(directory) as temporary_path:
            temporary_path.mkdir()
            for name, content in files.items():
                (temporary_path / name).write_bytes(content)
            validate_model_directory(directory, overwrite)
            if directory.exists():
                directory.rename(backup_directory)
    except BaseException:
        if backup_directory.exists() and not directory.exists():
            backup_directory.rename(directory)
        raise
    shutil.rmtree(backup_directory, ignore_errors=True)


def open_model(model: SavedModel | StrPath) -> SavedModel:
    """Return `model`, loading it first if it is a path."""
    return model if isinstance(model, SavedModel) else SavedModel.load(model)
