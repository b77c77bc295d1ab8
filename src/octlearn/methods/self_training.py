"""Self-training: learn from every label, then from the network's most confident pseudo-labels."""

from collections.abc import Collection
from dataclasses import replace

from octlearn.methods.losses.cross_entropy import CrossEntropyLoss
from octlearn.methods.losses.lmmd import LMMDLoss
from octlearn.methods.losses.pseudo_label import PseudoLabelLoss
from octlearn.methods.losses.vat import VATLoss
from octlearn.model.settings import Settings
from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Ramp, Recipe, Stage

_SUPERVISED_STEPS, _ROUND_STEPS = 150, 120
_KEEP_FRACTIONS = (0.6, 0.75, 0.9)


def build_self_training_recipe(settings: Settings, available_roles: Collection[DataRole]) -> Recipe:
    # Relative sizes within a batch. A few target labels get less of it than a whole source.
    labeled = {
        role: weight for role, weight in ((DataRole.SOURCE, 2), (DataRole.LABELED, 1)) if role in available_roles
    }
    # Without any labels the network is a trained model's, and pseudo-labeling starts at once.
    stages = [_build_stage("labels", labeled, settings)] if labeled else []
    if DataRole.UNLABELED in available_roles:
        mixed_weights = {role: 6 // len(labeled) for role in labeled} | {DataRole.PSEUDO_LABELED: 10}
        for fraction in _KEEP_FRACTIONS:
            stage = _build_stage("self-training", mixed_weights, settings)
            stage = replace(
                stage,
                keep_fraction=fraction,
                length=_ROUND_STEPS / _SUPERVISED_STEPS,
                setting_overrides={"learning_rate": 0.85 * settings.learning_rate},
            )
            stages.append(_add_extra_loss(stage, next(iter(mixed_weights)), settings))
    return Recipe(stages, _SUPERVISED_STEPS)


def _build_stage(name: str, weights: dict[DataRole, int], settings: Settings) -> Stage:
    fractions = {role: weight / sum(weights.values()) for role, weight in weights.items()}
    losses = [CrossEntropyLoss(role, fraction, settings.smoothing) for role, fraction in fractions.items()]
    batches = {role: round(fraction * settings.batch) for role, fraction in fractions.items()}
    return Stage(name, losses, batches, joint_forward_roles=list(batches))


def _add_extra_loss(stage: Stage, labeled: DataRole, settings: Settings) -> Stage:
    """Add one of the papers' losses, at its paper's weight, for `--set extra=...`."""
    if settings.extra == "none":
        return stage
    role, loss = {
        "lmmd": (DataRole.TARGET, LMMDLoss(0.5, labeled_role=labeled)),
        "pseudo-label": (DataRole.TARGET, PseudoLabelLoss(DataRole.TARGET, 0.96, Ramp(0.2, 0.6, to=0.3))),
        "vat": (DataRole.UNLABELED, VATLoss(settings.epsilon, 2)),
    }[settings.extra]
    return replace(stage, losses=[*stage.losses, loss], batches={**stage.batches, role: settings.unlabeled_batch})
