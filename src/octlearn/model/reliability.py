"""What `train` measured of a model's reliability. It is stored in the card, and refers to no scan."""

from pydantic import BaseModel, ConfigDict, Field

from octlearn.utils.text import format_count


class AccuracyEstimate(BaseModel):
    """The balanced accuracy to expect on new patients.

    Attributes:
        labels: The number of labels that were cross-validated.
        patients: The number of their patients.
        biased: Whether the labeled scans were selected for their content, instead of sampled at random.
        is_exact: Whether the training procedure itself was cross-validated, and not a linear probe in its place.
    """

    value: float
    low: float
    high: float
    labels: int
    patients: int
    biased: bool = False
    is_exact: bool = False

    def __str__(self) -> str:
        text = (
            f"Estimated balanced accuracy on new patients: {self.value:.0%}, likely between {self.low:.0%} and "
            f"{self.high:.0%}. This cross-validates {'the training' if self.is_exact else 'a linear probe'} on "
            f"{format_count(self.labels, 'label')} of {format_count(self.patients, 'patient')}"
        )
        text += (
            ", and holds for patients like them."
            if self.is_exact
            else "; only `octlearn evaluate` measures the model itself."
        )
        if self.biased:
            text += " It is biased: those scans were chosen, not drawn at random. `label --random` draws a fair test."
        return text


class ReliabilityInfo(BaseModel):
    """Calibration and review thresholds, stored under `trust` in model.json.

    Attributes:
        temperature: The divisor of the logits.
        offsets: For a multilabel model, what is then added to each.
        volume_offset: What is added to a volume's log-odds of disease, fitted to any volume labels.
        confidence_threshold: Predictions with a lower confidence are flagged for review.
        quality_thresholds: The maximum of each metric in `inference.quality`.
        ood_threshold: The maximum in-distribution PCA residual. None disables the check.
        collapse_reason: Why the run is useless, or "".
        no_estimate_reason: Why `estimate` is None, or "".
    """

    model_config = ConfigDict(populate_by_name=True)

    temperature: float = Field(gt=0)
    offsets: list[float] = []
    volume_offset: float = 0
    confidence_threshold: float = Field(alias="unsure_below")
    quality_thresholds: dict[str, float] = Field(alias="quality")
    ood_threshold: float | None = Field(default=None, alias="farthest")
    collapse_reason: str = Field(default="", alias="collapsed")
    estimate: AccuracyEstimate | None = None
    no_estimate_reason: str = Field(default="", alias="unknown")

    def format_collapse(self) -> list[str]:
        """Return a paragraph on the collapse of the run, or nothing."""
        if not self.collapse_reason:
            return []
        return [
            f"This run collapsed: {self.collapse_reason}. The model is marked, and sends every scan to review. "
            "Check the labels, or train again with the default settings."
        ]

    def format_summary(self) -> list[str]:
        """Return paragraphs on the accuracy to expect."""
        unknown = (
            f"The accuracy on your scans is unknown, since {self.no_estimate_reason}. To find out, label about 50 with "
            "`octlearn label DATA --out test.csv --random`, and then `octlearn evaluate MODEL test.csv`."
        )
        return [*self.format_collapse(), str(self.estimate or unknown)]
