import dataclasses

import numpy as np
import pytest

from advbook import attacks, datasets, defenses, zoo
from advbook.evaluation import stored
from advbook.experiments import comparison, paper, pixeldefend
from advbook.experiments.pixeldefend import Preprocessor
from advbook.experiments.tables import TABLES
from advbook.zoo.recipes import EPSILON_ATTACK, EPSILON_DEFEND
from tests import toys
from tests.schedule import cases


def test_the_papers_attacks_reach_a_linear_models_boundary_exactly_when_they_can():
    (model, weights, biases), images = toys.linear(classes=2), toys.grey_images(64)
    labels = (images.reshape(64, -1) @ weights + biases).argmax(axis=1)
    distance = 255 * toys.nearest(weights, biases, images, "linf")
    for (name, levels), found in pixeldefend.paper_attacks(model, images, labels, (2, 8)).items():
        assert attacks.distance(found, images).max() == pytest.approx(levels / 255, abs=1e-6)
        fooled = attacks.succeeded(model, found, labels)
        assert not fooled[distance > levels].any()
        assert name == "random" or fooled[distance < 0.9 * levels].mean() > 0.9  # float32 ties
    assert 0 < np.mean(distance < 2) < np.mean(distance < 8) < 1


def test_a_front_that_remembers_equals_purify():
    images = datasets.load("fashion_mnist", "sample", 3)[0]
    pixelcnn = zoo.load("fashion_mnist/pixelcnn")
    middle = float(np.median(pixelcnn.bits_per_dim(images))) - 1e-3
    for rows, threshold in (([0, 1], 0.0), ([2, 0, 1], middle), ([1, 2, 0, 0], 0.0)):
        expected = defenses.purify(pixelcnn, images[rows], epsilon=48 / 255, threshold=threshold)
        found = Preprocessor(epsilon_defend=48, threshold=threshold).apply(
            "fashion_mnist", images[rows]
        )
        np.testing.assert_array_equal(found, expected)


UNAWARE = [name for name, table in TABLES.items() if isinstance(table, pixeldefend.Unaware)]


@pytest.mark.parametrize("name", cases(UNAWARE, quick=lambda name: "reach" not in name))
def test_images_that_are_recorded_as_broken_break_again(name, needs):
    table, kept = TABLES[name], stored.load(name)
    needs(table.dataset)
    # The chapter recomputes all five attacks. These cuts keep the tables quick.
    first = table.preprocessors[0]
    attacked = first.row("BIM", table.budgets[-1])
    rows = np.flatnonzero(kept[first.row()] & ~kept[attacked])[:8]
    cut = {
        "attacks": ("BIM",),
        "budgets": table.budgets[-1:],
        "preprocessors": (first, *table.preprocessors[1:][-2:]),
    }
    fresh = dataclasses.replace(table, **cut).run(rows)
    assert len(rows) == 8 and fresh[attacked].sum() <= 1
    # The purifier magnifies rounding, so another CPU may tip a few attacked images.
    for row, outcomes in fresh.items():
        assert np.sum(outcomes != kept[row][rows]) <= (1 if "clean" in row else 3), row


@pytest.mark.parametrize("dataset", EPSILON_ATTACK)
def test_the_strongest_attack_is_taken_per_image_and_knowing_more_never_hurts(dataset):
    for title, row in comparison.unaware(dataset, EPSILON_ATTACK[dataset]).items():
        columns = [row[name] for name in ("clean", *paper.ATTACKS)]
        assert row["strongest"].tolist() == [all(image) for image in zip(*columns, strict=True)]
        stages = np.array(list(comparison.aware(dataset)[title].values()), int)
        assert len(row["strongest"]) >= 1000 and stages.shape[1] >= 100
        assert np.mean(stages[0] != row["strongest"][: stages.shape[1]]) <= 0.1
        assert (np.diff(stages, axis=0) <= 0).all()


@pytest.mark.parametrize(
    ("dataset", "bits", "clean", "purified"),
    [("fashion_mnist", 2.85, 0.92, 0.65), ("cifar10", 3.35, 0.89, 0.35)],
)
def test_the_models_hold_their_targets(dataset, bits, clean, purified):
    assert zoo.card(f"{dataset}/pixelcnn")["bits_per_dim"] <= bits
    assert zoo.card(f"{dataset}/resnet")["clean_accuracy"] >= clean
    rows = comparison.unaware(dataset, EPSILON_ATTACK[dataset])
    assert rows["ResNet + PD"]["BIM"].mean() >= purified  # the paper's fixed attack, not our best


@pytest.mark.parametrize("name", ["vgg", "label-smoothing", "adversarial-fgsm"])
def test_the_rival_networks_on_cifar10_are_worth_comparing(name):
    assert zoo.card(f"cifar10/{name}")["clean_accuracy"] >= 0.84


def test_the_papers_resnet_holds_its_targets():
    assert zoo.card("cifar10/resnet32")["clean_accuracy"] >= 0.915
    assert comparison.unaware("cifar10", 8)["ResNet-32 + PD"]["BIM"].mean() >= 0.46


@pytest.mark.parametrize("dataset", EPSILON_ATTACK)
def test_one_rule_chooses_the_purifiers_settings_on_both_data_sets(dataset):
    assert comparison.best_epsilon_defend(dataset) == EPSILON_DEFEND[dataset]
    assert comparison.best_threshold(dataset) == pixeldefend.THRESHOLD[dataset]
