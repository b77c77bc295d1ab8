import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from octlearn.errors import OctlearnError
from octlearn.methods.losses import vat
from octlearn.model.backends import create_onnx_backend
from octlearn.model.settings import Settings
from octlearn.networks import weights
from octlearn.networks.export import export_onnx
from octlearn.networks.factory import build_network
from octlearn.networks.weights import Backbone, find_backbone
from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Batch, Step


def make_network(backbone, **overrides):
    torch.manual_seed(0)
    return build_network(backbone, Settings().apply_overrides({"height": 64, "width": 96} | overrides), 3)


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(timm.create_model("resnet18").state_dict(), path)
    return path


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("convnext_atto", True),
        ("test_vit", True),
        ("test_efficientnet", True),
        ("test_resnet", False),
        ("alexnet", False),
    ],
)
def test_onnx_graph_matches_network(name, cut):
    network = make_network(Backbone(name), cut=cut).eval()
    torch.nn.init.normal_(network.head.weight, std=0.05)
    images = np.random.default_rng(0).integers(0, 256, (3, 64, 96), np.uint8)
    expected = network(torch.tensor(images)[:, None] / 255)[0].detach()
    np.testing.assert_allclose(
        create_onnx_backend(export_onnx(network, (64, 96), False))(images)[0], expected, atol=1e-4
    )


def test_pretrained_depthwise_convolutions_are_frozen():
    network = make_network(Backbone("convnext_atto", is_inherited=True))
    trainable = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    assert any("mlp.fc1" in name for name in trainable) and not any("conv_dw" in name for name in trainable)


def test_vgg_matches_timm():
    torch.manual_seed(0)
    reference_value = timm.create_model("vgg11", num_classes=0).eval()
    actual = make_network(Backbone("vgg11"), cut=False, normalize=False, height=224, width=224).eval()
    images = torch.rand(5, 3, 224, 224)
    with torch.no_grad():
        torch.testing.assert_close(actual(images)[1], reference_value(images))


def test_local_weights_file(weights_file):
    network = make_network(find_backbone(str(weights_file)))
    body = network.encoder.body
    stored = timm.models.load_state_dict(str(weights_file))
    torch.testing.assert_close(body.layer3[0].conv1.weight, stored["layer3.0.conv1.weight"])
    assert {name.split(".")[0] for name, weight in body.named_parameters() if weight.requires_grad} == {"layer3"}
    assert (body.layer2[0].bn1.training, body.layer3[0].bn1.training) == (False, True)
    assert not hasattr(body, "layer4")


def test_unavailable_weights_are_explained(tmp_path, monkeypatch):
    torch.save({}, tmp_path / "resnet18.pth")
    with pytest.raises(OctlearnError, match="pickled weights are never loaded"):
        find_backbone(str(tmp_path / "resnet18.pth"))
    with pytest.raises(OctlearnError, match="neither a timm model nor a file"):
        find_backbone("resnet19")
    monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OctlearnError, match="can't be downloaded.*--backbone FILE"):
        find_backbone("resnet18.tv_in1k")


@pytest.mark.parametrize("bfloat16", [False, True])
def test_vat_direction_is_adversarial(monkeypatch, bfloat16):
    network = make_network(Backbone("small-cnn"), dropout=0.5)
    network.use_bfloat16 = bfloat16
    torch.nn.init.normal_(network.head.weight, std=0.05)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    step = Step(network, {DataRole.UNLABELED: Batch(torch.rand(16, 1, 64, 96), None, None)})

    found = vat.VATLoss(3, 1)(step)
    monkeypatch.setattr(
        vat, "find_adversarial_direction", lambda _, images, *rest: vat._normalize_per_scan(torch.randn_like(images))
    )
    assert found > 10 * vat.VATLoss(3, 1)(step)
    # With no perturbation, only dropout could make two passes differ.
    assert vat.VATLoss(0, 1)(step).item() == pytest.approx(0, abs=1e-6)
    torch.testing.assert_close(network.state_dict(), before)
    assert network.dropout.training
