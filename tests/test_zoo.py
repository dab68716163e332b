"""The shipped files themselves: their cards, their predictions, and the book's headline claims."""

import dataclasses
import shutil

import numpy as np
import pytest
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent
from scipy import stats

from advbook import datasets, defenses, evaluation, models, zoo
from advbook.evaluation import stored
from advbook.zoo.loading import WEIGHTS
from advbook.zoo.recipes import RECIPES, UNTRAINED, StickerRecipe, UniversalRecipe


@pytest.mark.parametrize("name", zoo.names())
def test_the_shipped_file_does_what_its_card_says(name, needs):
    card, model, recipe = zoo.card(name), zoo.load(name), RECIPES[name]
    assert card["recipe"] == dataclasses.asdict(recipe)
    if isinstance(recipe, StickerRecipe | UniversalRecipe):  # its stored table says what it does
        assert model.shape == (recipe.size, recipe.size, 3)
        return
    if recipe.dataset == "cifar10":
        needs("cifar10")
    split = "test" if recipe.dataset == "cifar10" else "sample"
    images, labels = datasets.load(recipe.dataset, split, 1000)
    if "bits_per_dim" in card:
        bits = model.bits_per_dim(images[:300])
        assert abs(bits.mean() - card["bits_per_dim"]) < 3 * card["deviation"] / 300**0.5
        assert stats.kstest(model.rank(bits), "uniform").pvalue > 0.001
        return
    if "noise_left" in card:
        noise = np.random.default_rng(1).normal(0, recipe.test_noise, images[:100].shape)
        left = np.sqrt(np.square(model(images[:100] + noise) - images[:100]).mean())
        assert left == pytest.approx(card["noise_left"], rel=0.1)
        assert recipe.guide or left < recipe.test_noise / 3
        return
    if "epsilon_defend" in card["recipe"]:
        images, labels = images[:64], labels[:64]
        pixelcnn = zoo.load(f"{recipe.dataset}/pixelcnn")
        purified = defenses.purify(pixelcnn, images, epsilon=recipe.epsilon_defend)
        if "change_explained" in card:
            assert np.square(model(images) - purified).mean() < np.square(images - purified).mean()
        else:
            estimate = evaluation.rate(models.predict(model, purified) == labels)
            assert estimate.low - 0.03 < card["clean_accuracy"] < estimate.high + 0.03
        return
    if "threshold" in card:
        outcomes = evaluation.judge(model, images, labels)
        assert outcomes.flagged.mean() == pytest.approx(0.05, abs=0.025)
        accuracy = 1 - outcomes.wrong_after_correction.mean()
    else:
        accuracy = np.mean(models.predict(model, images) == labels)
    assert accuracy == pytest.approx(card["clean_accuracy"], abs=0.025)


def test_the_wider_network_certifies_more_digits_than_the_small_one():
    proven = stored.load("mnist/certificates")
    assert proven["mnist/certified"].mean() > proven["mnist/interval-bounds"].mean() + 0.01


def test_the_weights_fit_their_allowance():
    assert 0 < sum(path.stat().st_size for path in WEIGHTS.rglob("*.safetensors")) <= 70e6


@pytest.mark.slow
def test_the_headline_claims_hold_on_the_whole_mnist_test_set(needs):
    needs("mnist")
    detector, (images, labels) = zoo.load("mnist/vae-detector"), datasets.load("mnist", "test")
    found = [
        projected_gradient_descent(
            detector.classifier, part, 2.0, 1.0, 10, 2, clip_min=0, clip_max=1
        )
        for part in np.split(images, 40)
    ]
    clean, attacked = (
        evaluation.judge(detector, x, labels) for x in (images, np.concatenate(found))
    )
    scores = attacked.score[attacked.wrong & ~clean.wrong]
    assert 1 - clean.wrong.mean() >= 0.9865
    assert evaluation.auc(clean.score, scores).value >= 0.99
    assert np.mean(scores > detector.threshold) >= 0.95
    assert np.mean(scores > np.quantile(clean.score, 0.95)) >= 0.95  # at exactly 5% false positives


def test_a_setting_that_the_weights_do_not_match_is_an_error():
    assert zoo.load("mnist/vae-detector", latent_dim=50).latent_dim == 50
    with pytest.raises(ValueError, match=r"latent_dim=50, not latent_dim=8.*retrain=True"):
        zoo.load("mnist/vae-detector", latent_dim=8)
    with pytest.raises(TypeError, match="no setting 'latent'"):
        zoo.load("mnist/vae-detector", latent=50)
    with pytest.raises(ValueError, match="Choose from mnist/cnn"):
        zoo.load("../cnn")


def test_a_classifier_opens_as_the_network_on_its_card(monkeypatch):
    name = "fashion_mnist/vgg"
    trained = zoo.load(name).count_params()
    monkeypatch.setitem(RECIPES, name, dataclasses.replace(RECIPES[name], architecture="vgg"))
    assert zoo.load(name).count_params() == trained


def test_damaged_weights_are_refused(tmp_path):
    shutil.copytree(WEIGHTS / "mnist", tmp_path / "mnist")
    path = tmp_path / "mnist" / "cnn.safetensors"
    path.write_bytes(path.read_bytes()[:-2] + b"\x00\x7b")
    with pytest.raises(ValueError, match="does not match its card"):
        zoo.load("mnist/cnn", folder=tmp_path)


def test_a_recipe_sets_its_threshold_on_validation_data(needs, monkeypatch, tmp_path):
    needs("mnist")
    load = datasets.load
    monkeypatch.setattr(datasets, "load", lambda name, split: load(name, split, 200))
    for name in ("mnist/cnn", "mnist/small-vae-sharpened"):
        card = zoo.train(name, folder=tmp_path)
    detector = zoo.load(name, folder=tmp_path)
    assert detector.temperature == 0.5
    assert detector.predict(load("mnist", "validation", 200)[0]).sum() == 9
    assert detector.predict(load("mnist", "test", 200)[0]).mean() == card["false_positives"]


@pytest.mark.slow
def test_each_recipe_with_no_weights_trains_a_model_that_loads(needs, monkeypatch, tmp_path):
    needs("cifar10")
    load = datasets.load
    monkeypatch.setattr(datasets, "load", lambda name, split, *_: load(name, split, 8))
    shutil.copytree(WEIGHTS, tmp_path, dirs_exist_ok=True)
    for name, recipe in UNTRAINED.items():
        with pytest.raises(ValueError, match="No weights ship"):
            zoo.load(name)
        monkeypatch.setitem(RECIPES, name, dataclasses.replace(recipe, epochs=2, batch_size=8))
        assert len(set(zoo.train(name, folder=tmp_path)["losses"])) == 2
        assert np.isfinite(
            zoo.load(name, folder=tmp_path)(load(recipe.dataset, "test", 2)[0])
        ).all()


def test_retraining_leaves_the_shipped_weights_alone(needs, monkeypatch, tmp_path):
    needs("mnist")
    name = "mnist/adversarial-fast"
    monkeypatch.chdir(tmp_path)
    fresh = zoo.obtain(name, retrain=True, epochs=2, train_count=64)
    shipped = zoo.obtain(name, retrain=False)
    assert not np.array_equal(fresh.get_weights()[0], shipped.get_weights()[0])
    card = zoo.card(name, folder="retrained")
    assert (len(card["checks"]), card["recipe"]["epochs"], card["train_count"]) == (2, 2, 64)
    assert card["clean_accuracy"] < 0.7  # two steps are too few to learn the digits
    with pytest.raises(ValueError, match="retrain=True"):
        zoo.obtain(name, retrain=False, epochs=2)
    with pytest.raises(ValueError, match="True or False"):
        zoo.obtain(name, retrain="false")


@pytest.mark.parametrize(
    ("name", "row", "target"),
    [
        ("adversarial-pgd", "clean", 0.98),
        ("interval-bounds", "certified", 0.88),
    ],
)
def test_the_robust_models_hold_their_targets_on_test_images(name, row, target):
    """No target is set under an accuracy under attack, which only a better attack could miss."""
    outcomes = stored.load(f"mnist/audit-{name}")[row]
    assert len(outcomes) >= 1000 and outcomes.mean() >= target
    assert zoo.card(f"mnist/{name}")["minutes"] <= 60
