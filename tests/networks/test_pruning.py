import copy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from samples import TINY_SETTINGS, make_scan

import octlearn
from octlearn.model.settings import Settings
from octlearn.networks.factory import build_network, load_network
from octlearn.networks.pruning import find_prunable_blocks, prune_hidden_units, truncate_hidden_units
from octlearn.networks.weights import Backbone
from octlearn.prepare.preprocessing import preprocess_scan
from octlearn.scans.synthetic import CLASSES
from octlearn.training import checkpoint

SETTINGS = Settings(height=64, width=96, blocks=2)


def make_images(keys):
    scans = [preprocess_scan(make_scan(label, key), SETTINGS.preprocessing).image for key in keys for label in CLASSES]
    return torch.from_numpy(np.stack(scans))[:, None] / 255


@pytest.fixture(scope="module")
def unpruned():
    """Random weights, with blocks that matter as much as trained ones do."""
    torch.manual_seed(0)
    network = build_network(Backbone("convnext_tiny"), SETTINGS, 3).eval()
    for block in find_prunable_blocks(network):
        torch.nn.init.constant_(block.gamma, 3)
    return network


@torch.no_grad()
def test_pruning_beats_truncation(unpruned):
    pruned, dropped, new = copy.deepcopy(unpruned), copy.deepcopy(unpruned), make_images([100, 101])
    prune_hidden_units(pruned, make_images(range(12)), 0.75)
    truncate_hidden_units(dropped, 0.75)
    errors = [(network.forward_features(new) - unpruned.forward_features(new)).var() for network in (pruned, dropped)]
    assert errors[0] < errors[1] / 4
    assert [block.mlp.fc1.out_features for block in find_prunable_blocks(pruned)] == [96] * 3 + [192] * 3 + [384] * 2
    dropped.load_state_dict(pruned.state_dict())


def test_pruned_run_resumes_identically(target_sheet, tmp_path, monkeypatch):
    save_file(timm.create_model("convnext_tiny").state_dict(), file := tmp_path / "convnext_tiny.safetensors")
    options = {"backbone": file, "steps": 6, "set": TINY_SETTINGS | {"blocks": 1}}
    first = octlearn.train(target_sheet, **options)
    save = checkpoint.Checkpoint.save

    def save_and_die(self, tensors, metadata):
        if metadata["stage"] == 2:
            save(self, tensors, metadata)
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self: True)
    monkeypatch.setattr(checkpoint.Checkpoint, "save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        octlearn.train(target_sheet, tmp_path / "model", **options)
    second = octlearn.train(target_sheet, tmp_path / "model", **options)
    assert first.card.files == second.card.files
    assert find_prunable_blocks(load_network(first))[-1].mlp.fc1.out_features == 256


def test_pruning_on_blank_scans(unpruned):
    pruned = copy.deepcopy(unpruned)
    find_prunable_blocks(pruned)[0].requires_grad_(False)
    trained = [weight.requires_grad for weight in pruned.parameters()]
    prune_hidden_units(pruned, torch.zeros(2, 1, 32, 32), 0.83)
    assert all(weight.isfinite().all() for weight in pruned.parameters())
    assert [weight.requires_grad for weight in pruned.parameters()] == trained
