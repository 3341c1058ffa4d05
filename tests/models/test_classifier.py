import hashlib

import pytest
import timm
import torch
from pytorch_lightning import Trainer

from fracsrf_pl.datamodules.sources.sinusoids import Sinusoids
from fracsrf_pl.errors import UserError
from fracsrf_pl.layers import structured, structured_layers
from fracsrf_pl.models.checkpoints import FORMAT, KEY
from fracsrf_pl.models.classifier import ImageClassifier
from fracsrf_pl.models.cnn_settings import CNNSettings
from fracsrf_pl.models.optimization import build_optimizer, rate_factor
from fracsrf_pl.models.textures.classifier import TextureClassifier
from tests.running import ROOT, last, saved

SPEC = {"classes": list("0123456789"), "channels": 3, "height": 32, "width": 32, "scale": None}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize(
    ("backbone", "millions"),
    [("nin", [0.97, 0.50, 0.33]), ("resnet32", [0.46, 0.31, 0.16]), ("efficientnet_b0", [3.60, 3.47, 3.44])],
)
def test_parameter_counts(backbone, millions):
    models = [ImageClassifier(SPEC, backbone=backbone, layer=layer) for layer in ("conv", "srf", "fracsrf")]
    assert [round(model.summary()["parameters"] / 1e6, 2) for model in models] == millions
    assert all(model(torch.rand(2, 3, 32, 32)).shape == (2, 10) for model in models)


@pytest.mark.parametrize(
    ("backbone", "digest"), [("nin", "0bb1b66b89f6"), ("resnet32", "74a309433146"), ("efficientnet_b0", "2d0cf3c41a9e")]
)
def test_weights_keep_the_names_and_shapes_that_stored_checkpoints_have(backbone, digest):
    shapes = sorted(
        (name, *value.shape) for name, value in ImageClassifier(SPEC, backbone=backbone).state_dict().items()
    )
    assert hashlib.sha256(repr(shapes).encode()).hexdigest()[:12] == digest


def test_the_unset_stride_follows_the_rule_that_stored_checkpoints_rely_on():
    networks = (
        ImageClassifier({**SPEC, "height": side, "width": 300}).network for side in (8, 59, 61, 99, 101, 141, 999)
    )
    assert [network.backbone[0].conv.stride[0] for network in networks] == [1, 1, 2, 2, 3, 4, 4]


@pytest.mark.parametrize("layer", ["conv", "fracsrf"])
def test_branch_scale_sets_the_last_gain_of_each_branch_and_nothing_else(layer):
    def weights(**settings):
        torch.manual_seed(0)
        return ImageClassifier(SPEC, backbone="resnet32", layer=layer, **settings).state_dict()

    usual, scaled = weights(), weights(branch_scale=0.25)
    changed = [name for name in usual if not torch.equal(usual[name], scaled[name])]
    assert changed == [f"network.backbone.{block}.bn2.weight" for block in range(3, 18)]
    assert all((usual[name] == 1).all() and (scaled[name] == 0.25).all() for name in changed)


def test_orders_sigma_and_norms_have_their_own_rates_and_no_decay():
    network = ImageClassifier(SPEC).network
    groups = build_optimizer(network, CNNSettings(), steps=7500).param_groups
    found = {id(p): (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    stage = network.backbone[0]
    assert found[id(stage.conv.alpha)] == found[id(stage.mlp[2].weight)] == pytest.approx((0.008, 0.1))
    assert found[id(stage.conv.order_x)] == (0.04, 0)
    assert found[id(stage.conv.log2_sigma)] == (0.003, 0)
    assert found[id(stage.mlp[0].weight)] == (0.008, 0)
    assert len(found) == len(list(network.parameters()))


def test_schedules():
    assert [rate_factor(step, 10, "linear", 0.2) for step in (0, 1, 2, 6, 9)] == [0.5, 1, 1, 0.5, 0.125]
    assert [rate_factor(step, 90, "step", 0) for step in (29, 30, 60)] == pytest.approx([1, 0.1, 0.01])
    assert rate_factor(5, 10, "cosine", 0) == pytest.approx(0.5)


def train(**settings):
    torch.manual_seed(0)
    data = Sinusoids(size=12, train_per_class=20, test_per_class=3, batch_size=10)
    model = ImageClassifier(data.spec, backbone="two_layer", lr=0.03, **settings)
    trainer = Trainer("cpu", max_epochs=2, logger=False, enable_progress_bar=False)
    trainer.fit(model, datamodule=data)
    return model, trainer


def test_the_entropy_penalty_leaves_fewer_terms():
    free, penalised = (train(layer="srf", entropy_penalty=weight)[0].summary()["alpha_terms"] for weight in (0, 5))
    assert penalised < 0.8 * free


def test_a_plain_trainer_clips_orders_and_its_checkpoint_loads_with_lightning():
    model, trainer = train(order_lr=0.5)  # with no callback
    assert min(layer.order_x.min() for layer in structured_layers(model).values()) == 0
    loaded = ImageClassifier.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, weights_only=True)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


def test_no_layer_reads_sigma_on_its_own_during_a_training_step(monkeypatch):
    reads, step, radius_of = [], ImageClassifier.training_step, structured.radius_of

    def watched(self, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(structured, "radius_of", lambda scale: reads.append(scale) or radius_of(scale))
            return step(self, *arguments)

    monkeypatch.setattr(ImageClassifier, "training_step", watched)
    model, _ = train(learn_sigma=True)
    assert not reads
    assert all(layer.pinned_radius is None for layer in structured_layers(model).values())


def test_accuracy_is_over_images_and_precision_and_recall_over_classes():
    model = ImageClassifier({**SPEC, "classes": ["a", "b"]}, backbone="two_layer")
    model.network = torch.nn.Identity()
    scores, labels = torch.eye(2)[[0, 0, 0, 1, 1]], torch.tensor([0, 0, 0, 0, 1])
    batches = torch.utils.data.DataLoader(list(zip(scores, labels, strict=True)), batch_size=4)
    (found,) = Trainer("cpu", logger=False, enable_progress_bar=False).test(model, batches, verbose=False)
    loss = torch.nn.functional.cross_entropy(scores, labels).item()
    assert found == pytest.approx(
        {"test_accuracy": 0.8, "test_precision": 0.75, "test_loss": loss}
        | dict.fromkeys(["test_recall", "test_balanced_accuracy"], 0.875)
    )
    assert model.confusions["test"].tolist() == [[3, 1], [0, 1]]


def test_a_pretrained_start_keeps_the_features_and_their_statistics_and_fits_a_head(monkeypatch):
    published, create = timm.create_model("resnet10t", in_chans=1, num_classes=5), timm.create_model
    published.bn1.running_var.fill_(0.3)
    monkeypatch.setattr(timm, "create_model", lambda *a, pretrained, **k: published if pretrained else create(*a, **k))
    data = Sinusoids(train_per_class=12, test_per_class=10)
    model = ImageClassifier(data.spec, backbone="timm/resnet10t", pretrained=True)
    assert not model.network.backbone.bn1.training  # already, since a resumed run is not initialised
    model.initialize(data.split("train"))
    images, labels = data.split("test").sample(50)
    assert (model.train()(images).argmax(1) == labels).float().mean() > 0.7
    assert model.network.mean.item() == pytest.approx((0.485 + 0.456 + 0.406) / 3)
    assert (model.network.backbone.bn1.running_var == 0.3).all()


def test_two_layers_learn_from_the_papers_start_with_the_linear_head():
    def accuracy(head):
        torch.manual_seed(0)
        data = Sinusoids(size=12, train_per_class=100, test_per_class=20, batch_size=25, flip=False, translate=0)
        paper = {"optimizer": "sgd", "order_range": (1, 6), "normalization": "scale"}
        model = ImageClassifier(data.spec, backbone="two_layer", two_layer_head=head, **paper)
        trainer = Trainer("cpu", max_epochs=8, logger=False, enable_checkpointing=False, enable_progress_bar=False)
        trainer.fit(model, data)
        return trainer.test(model, data, verbose=False)[0]["test_accuracy"]

    assert accuracy("linear") > max(0.6, accuracy("average") + 0.2)


def test_a_checkpoint_from_before_a_setting_keeps_the_behaviour_that_it_had():
    path = last(ROOT / "tests/stored/format2-muon")
    assert ImageClassifier.load_from_checkpoint(path).settings.balance == "none"
    assert ImageClassifier.load_from_checkpoint(path, balance="weights").settings.balance == "weights"


@pytest.mark.parametrize(("kind", "run"), [(ImageClassifier, "format2-muon"), (TextureClassifier, "format1-fisher")])
def test_a_checkpoint_from_a_later_release_is_refused(kind, run):
    checkpoint = saved(ROOT / "tests/stored" / run)
    checkpoint[KEY]["format"] = FORMAT + 1
    torch.save(checkpoint, "later.ckpt")
    with pytest.raises(UserError, match="Upgrade"):
        kind.load_from_checkpoint("later.ckpt")
