"""Each loss and its gradient, against a plain float64 transcription of its equation."""

import itertools
import math

import pytest
import torch
from torch import nn

from octlearn.methods.losses.coral import compute_coral_loss
from octlearn.methods.losses.dann import compute_domain_loss
from octlearn.methods.losses.lmmd import compute_lmmd
from octlearn.methods.losses.mean_teacher import MeanTeacherLoss, compute_consistency_loss
from octlearn.methods.losses.mmd import compute_mmd
from octlearn.methods.losses.pseudo_label import compute_pseudo_label_loss
from octlearn.methods.losses.temporal_ensembling import TemporalEnsemblingLoss
from octlearn.methods.losses.vat import compute_kl_divergence, compute_vat_loss, find_adversarial_direction
from octlearn.methods.registry import resolve_method
from octlearn.training.optimizer import set_learning_rate

LABELS = torch.tensor([0, 1, 2, 0, 1])


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def sample_tensor(*shape, scale=1.0):
    return (torch.randn(shape, dtype=torch.float64) * scale).requires_grad_()


def assert_same(actual, reference, inputs):
    torch.testing.assert_close(actual, reference.to(actual.dtype))
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs, retain_graph=True) for loss in (actual, reference)))


def compute_reference_mmd(source, target, source_weights, target_weights):
    points = [*source, *target]
    distances = [((a - b) ** 2).sum().item() for a, b in itertools.permutations(points, 2)]
    mean = sum(distances) / len(distances)

    def sum_kernels(these, their_weights, those, other_weights):
        return sum(
            u * v * torch.exp(-((a - b) ** 2).sum() / (mean * factor))
            for a, u in zip(these, their_weights, strict=True)
            for b, v in zip(those, other_weights, strict=True)
            for factor in (1 / 4, 1 / 2, 1, 2, 4)
        )

    s, t = (source, source_weights), (target, target_weights)
    return sum_kernels(*s, *s) + sum_kernels(*t, *t) - 2 * sum_kernels(*s, *t)


def compute_reference_class_term(source, labels, target, probabilities, c):
    members, target_weights = (labels == c).double(), probabilities[:, c].detach()
    return compute_reference_mmd(source, target, members / members.sum(), target_weights / target_weights.sum())


def test_mmd():
    source, target = sample_tensor(5, 3), sample_tensor(4, 3)
    assert_same(
        compute_mmd(source, target), compute_reference_mmd(source, target, [1 / 5] * 5, [1 / 4] * 4), [source, target]
    )


@pytest.mark.parametrize(
    ("labels", "average", "classes", "divisor"),
    [(LABELS, "all", [0, 1, 2], 3), (LABELS % 2, "all", [0, 1], 3), (LABELS, "present", [0, 2], 2)],
    ids=["the paper's", "a class missing from the source batch", "the authors' code"],
)
def test_local_mmd(labels, average, classes, divisor):
    source, target, logits = sample_tensor(5, 3), sample_tensor(4, 3), sample_tensor(4, 3, scale=0.1)
    probabilities = (logits + torch.eye(3)[[0, 0, 2, 2]]).softmax(1)
    reference = sum(compute_reference_class_term(source, labels, target, probabilities, c) for c in classes) / divisor
    actual = compute_lmmd(source, labels, target, probabilities, average)
    assert_same(actual, reference, [source, target])
    assert torch.autograd.grad(actual, logits, allow_unused=True) == (None,)


def test_coral():
    source, target = sample_tensor(5, 3), sample_tensor(4, 3)

    def compute_covariance(rows):
        sums = rows.sum(0, keepdim=True)
        return (rows.T @ rows - sums.T @ sums / len(rows)) / (len(rows) - 1)

    reference = ((compute_covariance(source) - compute_covariance(target)) ** 2).sum() / (4 * 3**2)
    assert_same(compute_coral_loss(source, target), reference, [source, target])


def test_against_skada():
    from skada.deep import losses

    source, target = (torch.randn(6, 4, requires_grad=True) for _ in range(2))
    reference_value = losses.deepcoral_loss(source, target)
    assert_same(compute_coral_loss(source, target), reference_value, [source, target])
    mean = torch.pdist(torch.cat([source, target])).square().mean().item()

    # skada's own kernel takes the distance unsquared, so its estimator is given the Gaussians.
    def compute_kernel(these, those):
        distances = (these[:, None] - those).square().sum(2)
        return sum(torch.exp(-distances / (mean * factor)) for factor in (1 / 4, 1 / 2, 1, 2, 4))

    assert_same(
        compute_mmd(source, target), losses._maximum_mean_discrepancy(source, target, compute_kernel), [source, target]
    )


def test_dann_reverses_the_gradient_of_the_features_only():
    source, target, discriminator = sample_tensor(5, 3), sample_tensor(4, 3), nn.Linear(3, 1).double()
    reference = -((1 - discriminator(source).sigmoid()).log().sum() + discriminator(target).sigmoid().log().sum()) / 9
    actual = compute_domain_loss(discriminator, source, target, reversal=0.7)
    assert_same(actual, reference, [discriminator.weight])
    torch.testing.assert_close(torch.autograd.grad(actual, target), torch.autograd.grad(-0.7 * reference, target))


def test_pseudo_labels():
    logits = sample_tensor(12, 3, scale=4)
    confident = [row.softmax(0).max() for row in logits if row.softmax(0).max() > 0.96]
    assert 0 < len(confident) < 12
    assert_same(compute_pseudo_label_loss(logits, 0.96), -sum(p.log() for p in confident) / len(confident), [logits])
    assert_same(compute_pseudo_label_loss(logits / 100, 0.96), 0 * logits.sum(), [logits])


def test_vat():
    network, images = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).double(), sample_tensor(4, 6).detach()
    torch.manual_seed(1)
    actual = compute_vat_loss(network, images, epsilon=0.5, xi=1e-3)
    torch.manual_seed(1)
    reference = 0
    for x, d in zip(images, torch.randn_like(images), strict=True):
        p = network(x).softmax(0).detach()
        r = (1e-3 * d / d.norm()).requires_grad_()
        (g,) = torch.autograd.grad((p * (p / network(x + r).softmax(0)).log()).sum(), r)
        reference += (p * (p / network(x + 0.5 * g / g.norm()).softmax(0)).log()).sum() / 4
    assert_same(actual, reference, list(network.parameters()))


def test_vat_direction_for_a_confident_prediction():
    weights = torch.randn(50, 2)

    def compute_logits(x):
        return x @ weights + torch.tensor([60.0, 0])

    images = torch.zeros(3, 50)
    clean = compute_logits(images).log_softmax(1)
    direction = find_adversarial_direction(compute_logits, images, clean, 0.1)
    torch.testing.assert_close(direction.norm(dim=1), torch.ones(3))
    assert compute_kl_divergence(clean, compute_logits(images + direction)).isfinite()


def test_temporal_ensembling():
    loss = TemporalEnsemblingLoss()
    loss.ensemble, loss.visits = torch.zeros(3, 2).double(), torch.zeros(3, 1).double()
    first, second, third = (sample_tensor(2, 2).softmax(1) for _ in range(3))
    positions = torch.tensor([2, 0])
    assert loss.update_and_compare(first, positions) == 0
    loss.update_and_compare(second, positions)
    target = ((0.6 * 0.4 * first + 0.4 * second) / (1 - 0.6**2)).detach()
    assert_same(loss.update_and_compare(third, positions), ((third - target) ** 2).sum() / (2 * 2), [third])


def test_mean_teacher():
    student, teacher = sample_tensor(4, 3), sample_tensor(4, 3)
    assert_same(
        compute_consistency_loss(student, teacher),
        ((student.softmax(1) - teacher.softmax(1)) ** 2).sum() / 12,
        [student],
    )
    network, loss, expected = nn.Linear(1, 1), MeanTeacherLoss(), 0
    loss.setup(network, None)
    for step in range(1, 121):
        nn.init.constant_(network.weight, step)
        loss.on_step_end(network)
        decay = min(1 - 1 / step, 0.95)
        expected = decay * expected + (1 - decay) * step
    assert loss.teacher.module.weight.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "loss", [compute_mmd, compute_coral_loss, lambda s, t: compute_lmmd(s, LABELS, t, torch.eye(3)[[0] * 5])]
)
def test_identical_features_give_zero_and_a_finite_gradient(loss):
    features = torch.full((5, 4), 300.0, requires_grad=True)
    value = loss(features, features)
    assert value.item() == pytest.approx(0, abs=1e-6)
    assert torch.autograd.grad(value, features)[0].isfinite().all()


def test_tlsda_has_the_papers_schedule():
    recipe = resolve_method("tlsda").build_recipe([])
    adapt, fine_tune = recipe.stages
    assert recipe.get_stage_steps(None, labeled_count=60) == [50_000, 100]
    assert recipe.get_stage_steps(550, labeled_count=30) == [500, 50]
    assert recipe.get_stage_steps(90, labeled_count=30) == [60, 30]
    assert [loss.get_weight(0.4) for loss in adapt.losses] == pytest.approx([1, 0.5, 0.15])
    assert [adapt.losses[2].get_weight(epoch / 100) for epoch in (19, 60, 99)] == pytest.approx([0, 0.3, 0.3])
    assert fine_tune.setting_overrides == {
        "learning_rate": 1e-4,
        "backbone_rate": 1,
        "schedule": "constant",
        "weight_decay": 0,
    }
    ramped = resolve_method("dsan", overrides={"lambda_ramp": "true"}).build_recipe([]).stages[0].losses[1]
    assert ramped.get_weight(0.5) == pytest.approx(0.5 * (2 / (1 + math.exp(-0.5)) - 1))
    optimizer = torch.optim.SGD([{"params": [sample_tensor(1)], "rate": 0.1}])
    for step, num_steps in (1000, 50_000), (10, 500):
        set_learning_rate(optimizer, 0.01, "inverse", step, num_steps)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(0.001 * 1.3**-0.75)
