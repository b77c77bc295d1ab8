"""The papers' methods, as stages for the one loop."""

from octlearn.methods.losses.coral import CORALLoss
from octlearn.methods.losses.cross_entropy import CrossEntropyLoss
from octlearn.methods.losses.dann import DANNLoss
from octlearn.methods.losses.lmmd import LMMDLoss
from octlearn.methods.losses.mean_teacher import MeanTeacherLoss
from octlearn.methods.losses.mmd import MMDLoss
from octlearn.methods.losses.pseudo_label import PseudoLabelLoss
from octlearn.methods.losses.temporal_ensembling import TemporalEnsemblingLoss
from octlearn.methods.losses.vat import VATLoss
from octlearn.model.settings import Settings
from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import GaussianRamp, Loss, Ramp, SigmoidRamp, Stage, Weight

SOURCE, LABELED, UNLABELED, TARGET = DataRole.SOURCE, DataRole.LABELED, DataRole.UNLABELED, DataRole.TARGET
# The TLSDA authors' code trains every layer in step 2, at a constant rate and with no weight decay.
_FINE_TUNING_EPOCHS = 50
_FINE_TUNING_SETTINGS = {"backbone_rate": 1, "schedule": "constant", "weight_decay": 0}
# Temporal ensembling ramps over 80 of 300 epochs, and mean teacher over the same fraction of its steps.
_CONSISTENCY_RAMP = 80 / 300


def build_supervised(settings: Settings) -> list[Stage]:
    return [_build_stage(settings, LABELED)]


def build_source_only(settings: Settings) -> list[Stage]:
    return [_build_stage(settings, SOURCE)]


def build_fine_tune(settings: Settings) -> list[Stage]:
    return [*build_source_only(settings), _build_fine_tuning_stage(settings)]


def build_dan(settings: Settings) -> list[Stage]:
    return [_build_stage(settings, SOURCE, TARGET, MMDLoss(_get_adaptation_weight(settings, 0.5)))]


def build_dann(settings: Settings) -> list[Stage]:
    return [_build_stage(settings, SOURCE, TARGET, DANNLoss(_get_or_default(settings.adaptation_weight, 0.5)))]


def build_coral(settings: Settings) -> list[Stage]:
    return [_build_stage(settings, SOURCE, TARGET, CORALLoss(_get_adaptation_weight(settings, 0.5)))]


def build_dsan(settings: Settings, *extra_losses: Loss) -> list[Stage]:
    return [
        _build_stage(
            settings,
            SOURCE,
            TARGET,
            LMMDLoss(_get_adaptation_weight(settings, 0.5), settings.lmmd_average),
            *extra_losses,
        )
    ]


def build_dsan_pl(settings: Settings) -> list[Stage]:
    return build_dsan(
        settings,
        PseudoLabelLoss(
            TARGET, _get_or_default(settings.threshold, 0.96), Ramp(0.2, 0.6, to=_get_or_default(settings.alpha, 0.3))
        ),
    )


def build_tlsda(settings: Settings) -> list[Stage]:
    return [*build_dsan_pl(settings), _build_fine_tuning_stage(settings)]


def build_vat(settings: Settings) -> list[Stage]:
    return [_build_stage(settings, LABELED, UNLABELED, VATLoss(settings.epsilon, _get_or_default(settings.alpha, 2)))]


def build_pseudo_label(settings: Settings) -> list[Stage]:
    loss = PseudoLabelLoss(
        UNLABELED, _get_or_default(settings.threshold, 0), Ramp(0.1, 0.6, to=_get_or_default(settings.alpha, 3))
    )
    return [_build_stage(settings, LABELED, UNLABELED, loss)]


def build_temporal_ensembling(settings: Settings) -> list[Stage]:
    return [
        _build_stage(
            settings,
            LABELED,
            TARGET,
            TemporalEnsemblingLoss(GaussianRamp(_CONSISTENCY_RAMP, to=_get_or_default(settings.alpha, 30))),
        )
    ]


def build_mean_teacher(settings: Settings) -> list[Stage]:
    return [
        _build_stage(
            settings,
            LABELED,
            TARGET,
            MeanTeacherLoss(GaussianRamp(_CONSISTENCY_RAMP, to=_get_or_default(settings.alpha, 8))),
        )
    ]


def _build_stage(
    settings: Settings, labeled_role: DataRole, unlabeled_role: DataRole | None = None, *losses: Loss
) -> Stage:
    batches = {labeled_role: settings.batch} | ({unlabeled_role: settings.unlabeled_batch} if unlabeled_role else {})
    return Stage(" + ".join(batches), [CrossEntropyLoss(labeled_role, smoothing=settings.smoothing), *losses], batches)


def _build_fine_tuning_stage(settings: Settings) -> Stage:
    loss = CrossEntropyLoss(LABELED, smoothing=settings.smoothing)
    overrides = _FINE_TUNING_SETTINGS | {"learning_rate": settings.fine_tune_rate}
    batches = {LABELED: settings.batch}
    return Stage("fine-tuning", [loss], batches, epoch_count=_FINE_TUNING_EPOCHS, setting_overrides=overrides)


def _get_adaptation_weight(settings: Settings, default: float) -> Weight:
    weight = _get_or_default(settings.adaptation_weight, default)
    return SigmoidRamp(1, to=weight) if settings.lambda_ramp else weight


def _get_or_default(setting: float | None, default: float) -> float:
    return default if setting is None else setting
