"""Everything that `--set KEY=VALUE` can change. The defaults are those of the default method."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from octlearn.errors import OctlearnError
from octlearn.prepare.preprocessing import PreprocessingConfig

PREPROCESSING_SETTINGS = ("height", "width", "straighten", "focus", "locate", "center_crop")
# The settings that a saved network's weights fix.
ARCHITECTURE_SETTINGS = (
    "backbone",
    "cut",
    "blocks",
    "prune",
    "bottleneck",
    "normalize",
    "height",
    "width",
    "straighten",
    "focus",
    "center_crop",
)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # The input
    height: int = Field(default=PreprocessingConfig.height, ge=32, le=1024)
    width: int = Field(default=PreprocessingConfig.width, ge=32, le=1024)
    straighten: bool = True
    focus: float = Field(default=PreprocessingConfig.focus, ge=0, le=0.7)
    locate: bool = True
    center_crop: bool = False
    normalize: bool = True
    augment: Literal["scanner", "grainy", "crop-flip", "none"] = "scanner"

    # The network
    backbone: str = "convnext_tiny.fb_in22k"
    pretrained: bool = True
    cut: bool = True
    blocks: int = Field(default=0, ge=0)
    prune: float = Field(default=0.83, ge=0, lt=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    bottleneck: int = Field(default=0, ge=0, le=8192)
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    quantize: bool = True

    # The optimizer
    steps: int | None = Field(default=None, ge=1, le=10_000_000)
    batch: int = Field(default=16, ge=2, le=4096)
    unlabeled_batch: int = Field(default=16, ge=2, le=4096)
    balance: bool = True
    optimizer: Literal["adamw", "sgd"] = "adamw"
    schedule: Literal["one-cycle", "inverse", "constant"] = "one-cycle"
    learning_rate: float = Field(default=2e-3, gt=0)
    backbone_rate: float = Field(default=0.35, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0.05, ge=0)
    clip: float = Field(default=2, ge=0)
    smoothing: float = Field(default=0.05, ge=0, lt=1)
    validate_every: int = Field(default=10, ge=1)
    patience: int = Field(default=10, ge=1)

    # The losses. None means the method's own value.
    adaptation_weight: float | None = Field(default=None, ge=0, alias="lambda")
    alpha: float | None = Field(default=None, ge=0)
    threshold: float | None = Field(default=None, ge=0, le=1)
    epsilon: float = Field(default=3, gt=0)
    lambda_ramp: bool = False
    lmmd_average: Literal["all", "present"] = "all"
    fine_tune_rate: float = Field(default=1e-4, gt=0)
    extra: Literal["none", "lmmd", "pseudo-label", "vat"] = "none"

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def preprocessing(self) -> PreprocessingConfig:
        return PreprocessingConfig(self.height, self.width, self.straighten, self.focus, self.locate, self.center_crop)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    def apply_overrides(self, overrides: Mapping[str, Any]) -> "Settings":
        """Return a validated copy with `overrides`, whose keys may have hyphens for underscores."""
        current = self.to_dict()
        try:
            return Settings.model_validate(current | {key.replace("-", "_"): value for key, value in overrides.items()})
        except ValidationError as error:
            first_error = error.errors()[0]
            key = first_error["loc"][0]
            cause = first_error["msg"] if key in current else f"No such setting. Choose from {', '.join(current)}"
            raise OctlearnError(f"Setting {key}={first_error['input']}: {cause}.") from None
