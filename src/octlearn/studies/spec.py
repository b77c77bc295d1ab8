"""A study file: its data, tasks, methods and seeds."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from octlearn.errors import OctlearnError

PAPERS_DIRECTORY = Path(__file__).with_name("papers")

# A number of labels, a fraction of the data set's scans, or all labels.
Budget = Annotated[int, Field(ge=0, strict=True)] | Annotated[float, Field(gt=0, lt=1)] | Literal["all"]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class DataSet(_StrictModel):
    path: str
    map: dict[str, str] = {}
    pattern: str | None = None
    columns: dict[str, str] = {}
    per_class: int | None = Field(default=None, ge=2)
    # As in both papers, a volume's label is taken to hold for every slice.
    slice_labels: bool = False


class Variant(_StrictModel):
    method: str
    name: str = ""
    preset: str | None = None
    set: dict[str, Any] = {}

    @property
    def title(self) -> str:
        return self.name or self.method


class Published(_StrictModel):
    method: str
    test: str = ""
    labels: Budget | None = None
    accuracy: float
    precision: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    auc: float | None = None
    mcc: float | None = None


class Task(_StrictModel):
    name: str
    train: str
    source: str | None = None
    test: str | None = None
    test_share: float | None = Field(default=None, gt=0, le=1)
    folds: int | None = Field(default=None, ge=2, le=100)
    also_test: list[str] = []
    transductive: bool = False
    by_scan: bool = False
    labels: list[Budget] = Field(["all"], min_length=1)
    validation: int = Field(default=0, ge=0)
    set: dict[str, Any] = {}
    graders: dict[str, str] = {}
    published: list[Published] = []

    @field_validator("labels", mode="before")
    @classmethod
    def _wrap_in_list(cls, labels: Any) -> Any:
        return labels if isinstance(labels, list) else [labels]

    @model_validator(mode="after")
    def _validate_protocol(self) -> Self:
        if sum(choice is not None for choice in (self.test, self.test_share, self.folds)) > 1:
            raise ValueError("give only one of test, test_share and folds")
        if self.by_scan and not (self.test_share or self.folds):
            raise ValueError("by_scan needs test_share or folds")
        if self.test_share == 1 and not self.transductive:
            raise ValueError("test_share = 1 leaves nothing to train on without transductive = true")
        return self


class Study(_StrictModel):
    title: str = "Study"
    about: str = ""
    methods: list[Variant] = Field(min_length=1)
    reference: str | None = None
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field([0, 1, 2], min_length=1)
    preset: str | None = None
    set: dict[str, Any] = {}
    all_labels: dict[str, Any] = {}
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    average: Literal["macro", "weighted"] = "macro"
    healthy: str | None = None
    tsne: bool = False
    data: dict[str, DataSet] = {}
    tasks: list[Task] = Field(min_length=1, alias="task")

    @field_validator("methods", mode="before")
    @classmethod
    def _expand_method_names(cls, methods: Any) -> Any:
        return [{"method": m} if isinstance(m, str) else m for m in methods] if isinstance(methods, list) else methods

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        titles = [variant.title for variant in self.methods]
        for kind, names in (("method", titles), ("task", [task.name for task in self.tasks]), ("seed", self.seeds)):
            if len({*names}) < len(names):
                raise ValueError(f"a {kind} is there twice; give each its own name")
        if self.reference not in (None, *titles):
            raise ValueError(f"the reference {self.reference} is not among the methods")
        return self


def find_study(name: str | Path) -> Path:
    for path in (Path(name), PAPERS_DIRECTORY / f"{name}.toml"):
        if path.is_file():
            return path
    bundled = ", ".join(sorted(path.stem for path in PAPERS_DIRECTORY.glob("*.toml")))
    raise OctlearnError(f"{name}: no such study file. Give a path, or one of {bundled}.")


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OctlearnError(f"{path}: not valid TOML ({error}). Correct it.") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first_error["loc"][:3])
        raise OctlearnError(f"{path}: {location or 'the study'}: {first_error['msg']}. See docs/studies.md.") from None
