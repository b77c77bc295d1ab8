"""Each paper's network, preparation, optimizer and length."""

from octlearn.model.settings import Settings

_PAPER_SETTINGS = Settings().apply_overrides(
    {
        "height": 224,
        "width": 224,
        "straighten": False,
        "cut": False,
        "prune": 0,
        "balance": False,
        "optimizer": "sgd",
        "clip": 0,
        "smoothing": 0,
    }
)

PRESETS = {
    "default": Settings(),
    "tlsda": _PAPER_SETTINGS.apply_overrides(
        {
            "backbone": "resnet50.tv_in1k",
            "augment": "crop-flip",
            "dropout": 0,
            "batch": 32,
            "unlabeled_batch": 32,
            "learning_rate": 0.01,
            "backbone_rate": 0.1,
            "schedule": "inverse",
            "weight_decay": 5e-4,
            "validate_every": 500,
        }
    ),
    "vat": _PAPER_SETTINGS.apply_overrides(
        {
            "backbone": "vgg16_bn.tv_in1k",
            "center_crop": True,
            "augment": "none",
            "normalize": False,
            "dropout": 0.5,
            "batch": 8,
            "unlabeled_batch": 32,
            "learning_rate": 0.001,
            "backbone_rate": 1,
            "schedule": "constant",
            "weight_decay": 0,
            # The authors run all 30 epochs, and keep the best.
            "patience": 30,
        }
    ),
}

# Self-training runs 150 + 3 x 120 steps, TLSDA 100 epochs of 500 steps, and VAT 30 of 10.
PRESET_STEPS = {"default": 510, "tlsda": 50_000, "vat": 300}
