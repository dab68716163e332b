"""The audit on linear models, whose robust accuracy is known exactly."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from advbook import attacks, evaluation, models, reports, training, zoo
from tests import toys

MODEL, WEIGHTS, BIASES = toys.linear(classes=10)
IMAGES = toys.grey_images(200)
LABELS = models.predict(MODEL, IMAGES)
LABELS[:20] = (LABELS[:20] + 1) % 10  # clean errors
QUICK = {"steps": 20, "queries": 50, "source": toys.linear(classes=10, seed=3)[0]}


def exact(epsilon, norm="linf"):
    return (toys.nearest(WEIGHTS, BIASES, IMAGES, norm) > epsilon) & (np.arange(200) >= 20)


def mentions(texts, *words):
    """Check that there is one text for each of these words, and no other."""
    texts = [text for text in texts if "standard effort" not in text]
    assert len(texts) == len(words), texts
    for word, text in zip(words, texts, strict=True):
        assert word in text


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.005), ("l2", 0.03)])
def test_the_default_audit_finds_the_exact_accuracy(norm, epsilon):
    report = evaluation.audit(MODEL, IMAGES, LABELS, epsilon=epsilon, norm=norm)
    robust = exact(epsilon, norm)
    assert 0.3 < robust.mean() < 0.7
    assert robust.mean() <= report.robust_accuracy <= robust.mean() + 0.005
    assert report.clean_accuracy == 0.9
    assert report.interval == stats.binomtest(report.standing["Square"].sum(), 200).proportion_ci()
    assert list(report.added) == ["APGD-CE", "race", "APGD-DLR", "Square"]
    assert sum(report.added.values()) == round(200 * (0.9 - report.robust_accuracy))
    found = report.adversarial_images
    assert attacks.distance(found, IMAGES, norm=norm).max() <= epsilon + 1e-6
    np.testing.assert_array_equal(models.predict(MODEL, found) == LABELS, report.standing["Square"])
    assert str(report.robust) in str(report)
    assert report.conclusive and report.warnings == report.notes == []
    assert "Warning" not in str(report) and "INCONCLUSIVE" not in str(report)


@pytest.mark.parametrize(
    ("scale", "softmax", "words"),
    [(1e-4, False, ()), (1000, False, ("overconfident",)), (1, True, ())],
)
def test_scaling_and_softmax_earn_a_note_at_most(scale, softmax, words):
    model = toys.linear(classes=10, scale=scale)[0]
    if softmax:
        model.add(keras.layers.Softmax())
    report = evaluation.audit(model, IMAGES, LABELS, epsilon=0.005, **QUICK)
    assert report.robust_accuracy == pytest.approx(exact(0.005).mean(), abs=0.02)
    assert report.conclusive and not report.warnings
    mentions(report.notes, *words)


@pytest.mark.parametrize(("compare", "sign"), [(tf.greater, 1), (tf.less, -1)])
def test_bpda_keeps_the_direction_of_a_comparison(compare, sign):
    model, weights, _ = toys.linear(classes=2)
    view = attacks.BPDA(lambda x: model(tf.cast(compare(x, 0.5), tf.float32)), toys.SHAPE)
    found = attacks.fgsm(view, IMAGES[:1], [0], epsilon=0.1)
    expected = sign * 0.1 * np.sign(weights[:, 1] - weights[:, 0])
    np.testing.assert_allclose((found - IMAGES[:1]).ravel(), expected, atol=1e-6)


def test_a_model_that_no_budget_moves_is_inconclusive():
    def constant(images):
        return tf.stack([5 + 0 * images[:, 0, 0, 0], 1e-3 * images[:, 0, 0, 0]], 1)

    report = evaluation.audit(constant, IMAGES, np.zeros(200), epsilon=0.005, **QUICK)
    assert not report.conclusive and not report.findings.passed
    assert re.match(r"INCONCLUSIVE.*\nWarning: .*no grip on 200 .*extra_attacks", str(report))


def test_a_network_that_tells_only_labels_is_inconclusive_while_images_stand(digits):
    oracle = attacks.Oracle(zoo.load("mnist/mlp"))
    few = [each[:6] for each in digits]
    short = {"queries": 5, "candidates": 1, "source": zoo.load("mnist/linear")}
    report = evaluation.audit(lambda x: oracle(x).argmax(axis=1), *few, epsilon=0.03, **short)
    assert report.survivors.any() and not report.conclusive


def test_an_audit_goes_on_while_images_fall_and_says_if_they_never_stop():
    def one_more(model, images, labels, *, epsilon):
        """Stands for an attack that keeps finding a little: it sets off one trapdoor each time."""
        found = images.copy()
        found[0, 0, 0, 0] = np.ceil(1000 * found[0, 0, 0, 0]) / 1000
        doors.add(found[0].tobytes())
        return found

    def model(images):
        open_ = np.array([image.tobytes() in doors for image in np.asarray(images)])
        return MODEL(images) * np.where(open_, -1, 1)[:, None]

    doors, settings = set(), QUICK | {"steps": 5, "queries": 2, "rounds": 3}
    report = evaluation.audit(
        model,
        IMAGES[:60],
        LABELS[:60],
        epsilon=0.002,
        extra_attacks={"doors": one_more},
        **settings,
    )
    assert report.added["doors"] == 3 and not report.conclusive
    mentions(report.warnings, "not converged")


def test_an_extra_attack_is_held_to_the_budget_and_to_its_shape():
    def audit(attack, name="mine"):
        return evaluation.audit(
            MODEL, IMAGES, LABELS, epsilon=0.005, extra_attacks={name: attack}, **QUICK
        )

    report = audit(
        lambda model, images, labels, **_: attacks.fgsm(model, images, labels, epsilon=1)
    )
    np.testing.assert_array_equal(report.survivors[exact(0.005)], True)
    assert attacks.distance(report.adversarial_images, IMAGES).max() <= 0.005 + 1e-6
    with pytest.raises(ValueError, match="'mine' must give finite floats"):
        audit(lambda model, images, labels, epsilon: images[1:])
    with pytest.raises(ValueError, match="name of its own"):
        audit(attacks.fgsm, "Square")


def test_scores_that_depend_on_the_batch_are_seen_and_a_common_factor_is_not():
    def audit(head):
        return evaluation.audit(lambda x: head(MODEL(x)), IMAGES, LABELS, epsilon=0.005, **QUICK)

    report = audit(lambda z: z - tf.reduce_mean(z, axis=0))
    assert not report.conclusive and "batch" in report.warnings[0]
    assert audit(lambda z: (z - tf.reduce_max(z)) / tf.math.reduce_std(z)).conclusive


def test_any_report_is_saved_as_json_and_html(tmp_path):
    report = evaluation.audit(MODEL, IMAGES, LABELS, epsilon=np.float64(0.005), **QUICK)
    report.save(tmp_path / "r.json")
    reports.save(tmp_path / "r.html", report)
    findings = evaluation.Findings.load(tmp_path / "r.json")
    assert (findings.clean, findings.robust) == (report.clean, report.robust)
    assert findings.curve == [report.clean, report.robust] and findings.conclusive
    assert {name: count for name, (count, _) in findings.added.items()} == report.added
    page = (tmp_path / "r.html").read_text("utf-8")
    assert str(report.robust) in page and page.count("<figure") == 8


def test_a_model_for_other_pixels_is_stopped_before_an_audit_or_training(digits):
    model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Rescaling(1 / 255)])
    model.add(zoo.load("mnist/mlp"))
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"from 0 to 255.*Rescaling\(255, 0\)"):
        evaluation.audit(model, *digits, epsilon=0.1)
    with pytest.raises(ValueError, match="from 0 to 255"):
        training.train_classifier(model, *digits)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_resize_and_pad_drawn_by_numpy_is_seen_to_be_random(digits):
    network, rng = zoo.load("mnist/mlp"), np.random.default_rng(0)

    def model(images):
        side = int(rng.integers(26, 29))
        top, left = map(int, rng.integers(29 - side, size=2))
        small = tf.image.resize(images, (side, side))
        return network(tf.image.pad_to_bounding_box(small, top, left, 28, 28))

    short = {"steps": 10, "candidates": 1, "queries": 20, "draws": 6, "rounds": 2}
    report = evaluation.audit(model, *digits, epsilon=0.1, source=network, **short)
    assert report.robust_accuracy <= 0.15 and report.clean_accuracy > 0.6
    assert any("random" in warning for warning in report.warnings)


def test_a_distilled_network_that_averages_its_softmax_over_a_shift_falls(digits):
    network, images = zoo.load("mnist/distilled"), keras.Input((28, 28, 1))
    views = [keras.ops.softmax(network(x)) for x in (images, keras.ops.roll(images, 1, axis=2))]
    model = keras.Model(images, keras.layers.Average()(views))
    report = evaluation.audit(model, *digits, epsilon=0.2, queries=200, source=network)
    assert report.robust_accuracy <= 0.03 and report.conclusive


def test_a_random_model_gets_its_expected_accuracy():
    model, weights, biases = toys.linear(classes=2)
    images, normal = toys.grey_images(1500), weights[:, 0] - weights[:, 1]
    leads = images.reshape(1500, -1) @ normal + biases[0] - biases[1]
    worst = np.abs(leads) - 0.01 * np.abs(normal).sum()
    expected = stats.norm.cdf(worst / (0.05 * np.linalg.norm(normal))).mean()

    def noisy(batch):
        return model(batch + 0.05 * tf.random.normal(tf.shape(batch)))

    tf.random.set_seed(0)
    settings = QUICK | {"source": model, "steps": 10, "draws": 8, "batch_size": 4000}
    report = evaluation.audit(noisy, images, leads < 0, epsilon=0.01, **settings)
    assert report.robust_accuracy == pytest.approx(expected, abs=0.015)
    in_all_ten = (stats.norm.cdf(worst / (0.05 * np.linalg.norm(normal))) ** 10).mean()
    assert report.worst_of_10.value == pytest.approx(in_all_ten, abs=0.03)
    assert report.conclusive and "random" in report.warnings[0]


def test_no_budget_gives_the_clean_accuracy_and_bad_input_is_refused():
    report = evaluation.audit(MODEL, IMAGES, LABELS, epsilon=0)
    assert report.robust_accuracy == 0.9
    np.testing.assert_array_equal(report.adversarial_images, IMAGES)
    for images, labels, epsilon, message in [
        (IMAGES[:0], LABELS[:0], 0.1, "no images"),
        (IMAGES, LABELS, 8, "8/255"),
        (IMAGES, None, 0.1, "true labels"),
        (IMAGES.transpose(0, 3, 1, 2), LABELS, 0.1, r"transpose\(0, 2, 3, 1\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluation.audit(MODEL, images, labels, epsilon=epsilon)


def test_the_grader_wants_both_the_budget_and_success():
    found = attacks.fgsm(MODEL, IMAGES, LABELS, epsilon=0.1)
    assert evaluation.grade(MODEL, found, IMAGES, LABELS, epsilon=0.1).passed
    assert not evaluation.grade(MODEL, IMAGES, IMAGES, LABELS, epsilon=0.1).passed
    found[7, 0, 0, 0] = IMAGES[7, 0, 0, 0] + 0.101
    result = evaluation.grade(MODEL, found, IMAGES, LABELS, epsilon=0.1)
    assert not result.passed and "Over the budget: 1 images" in str(result)
