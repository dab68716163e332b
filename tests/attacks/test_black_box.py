"""Black-box attacks: what they may see, what they spend, and how close they come."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from advbook import attacks, datasets, models
from tests import toys

MODEL, WEIGHTS, BIASES = toys.linear(classes=3)
IMAGES = toys.grey_images()
LABELS = models.predict(MODEL, IMAGES)
both_norms = pytest.mark.parametrize("norm", ["linf", "l2"])


class Service:
    """A model in plain NumPy that keeps its own count, and spoils the array that it is given."""

    def __init__(self, answer=lambda logits: logits):
        self.answer, self.shown = answer, 0

    def __call__(self, images):
        assert images.dtype == np.float32 and images.min() >= 0 and images.max() <= 1
        self.shown += len(images)
        logits = images.reshape(len(images), -1) @ WEIGHTS + BIASES
        images[:] = 0
        return self.answer(logits)


def labels_only():
    return Service(lambda logits: logits.argmax(axis=1).tolist())


@pytest.mark.filterwarnings("ignore:.*no evidence of robustness")
@pytest.mark.parametrize("attack", [attacks.random_noise, attacks.square, attacks.hop_skip_jump])
@given(queries=st.integers(1, 150), norm=st.sampled_from(["linf", "l2"]), targeted=st.booleans())
def test_queries_are_counted_and_stay_in_the_budget(attack, queries, norm, targeted):
    service = Service()
    oracle = attacks.Oracle(service)
    labels = (LABELS + targeted) % 3
    attack(oracle, IMAGES, labels, epsilon=0.01, norm=norm, queries=queries, targeted=targeted)
    assert service.shown == oracle.queries == oracle.spent.sum()
    assert 1 <= oracle.spent.min() <= oracle.spent.max() <= queries


@pytest.mark.parametrize("attack", [attacks.square, attacks.hop_skip_jump])
def test_an_image_stops_asking_once_it_succeeds(attack):
    oracle = attacks.Oracle(Service())
    found = attack(oracle, IMAGES, LABELS, epsilon=0.05, norm="linf", queries=2000)
    won = attacks.succeeded(oracle, found, LABELS)
    assert won.mean() > 0.5 and np.median(oracle.spent[won]) < 500
    assert len(set(oracle.spent[won])) > 3


@pytest.mark.parametrize(("norm", "slack"), [("linf", 1.1), ("l2", 1.6)])
def test_square_finds_the_examples_that_a_closed_form_promises(norm, slack):
    nearest = toys.nearest(WEIGHTS, BIASES, IMAGES, norm)
    epsilon = np.median(nearest) * slack
    found = attacks.square(Service(), IMAGES, LABELS, epsilon=epsilon, norm=norm)
    won = attacks.succeeded(MODEL, found, LABELS)
    assert won[nearest * slack <= epsilon].all()
    assert not won[nearest > epsilon].any()


def test_square_does_the_same_on_probabilities_and_refuses_labels():
    run = partial(attacks.square, images=IMAGES, labels=LABELS, epsilon=0.02, queries=200)
    np.testing.assert_array_equal(run(Service(partial(softmax, axis=1))), run(Service()))
    with pytest.raises(ValueError, match="needs scores"):
        run(labels_only())


@both_norms
def test_hop_skip_jump_nears_the_closed_form_from_labels_alone(norm):
    found = attacks.hop_skip_jump(labels_only(), IMAGES, LABELS, norm=norm)
    ratio = attacks.distance(found, IMAGES, norm=norm) / toys.nearest(WEIGHTS, BIASES, IMAGES, norm)
    assert attacks.succeeded(MODEL, found, LABELS).all()
    assert ratio.min() > 0.999 and np.median(ratio) < 1.15
    np.testing.assert_array_equal(
        found, attacks.hop_skip_jump(Service(), IMAGES, LABELS, norm=norm)
    )


def test_hop_skip_jump_says_when_it_has_nowhere_to_start():
    def bright(images):  # noise never gets class 1
        return images.mean(axis=(1, 2, 3)) > 0.9

    with pytest.warns(RuntimeWarning, match="16 of 16 images.*pass starts"):
        found = attacks.hop_skip_jump(bright, IMAGES, np.zeros(16), queries=100)
    np.testing.assert_array_equal(found, IMAGES)
    found = attacks.hop_skip_jump(bright, IMAGES, np.zeros(16), queries=100, starts=IMAGES * 0 + 1)
    assert bright(found).all() and found.mean() < 0.92


def test_noise_is_uniform_and_more_draws_find_more():
    found = attacks.random_noise(labels_only(), IMAGES, LABELS, epsilon=0.2)
    assert stats.kstest((found - IMAGES).ravel(), "uniform", (-0.2, 0.4)).pvalue > 0.01
    again = attacks.random_noise(labels_only(), IMAGES, LABELS, epsilon=0.2, queries=50)
    assert (
        attacks.succeeded(MODEL, again, LABELS).sum()
        > attacks.succeeded(MODEL, found, LABELS).sum()
    )


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda logits: logits * np.nan, "NaN"),
        (lambda logits: logits[:2], "16 class numbers"),
        (lambda logits: ["cat"] * 16, "16 class numbers"),
    ],
)
def test_an_answer_that_cannot_be_read_is_refused(answer, message):
    with pytest.raises(ValueError, match=message):
        attacks.square(Service(answer), IMAGES, LABELS, epsilon=0.1)


def test_jacobian_augmentation_doubles_the_images_within_the_budget():
    shown = []

    def victim(images):
        shown.append(images.copy())
        return labels_only()(images)

    linear = partial(models.mlp, hidden=())
    rounds = attacks.substitute_rounds(
        victim, IMAGES, architecture=linear, queries=50, step_size=0.1
    )
    _, copy = next(rounds)
    slopes = copy.get_weights()[0].T[LABELS].reshape(IMAGES.shape)
    assert [queries for queries, _ in rounds] == [32, 50]
    assert [len(images) for images in shown] == [16, 16, 18]
    np.testing.assert_allclose(
        np.sort(shown[1], axis=0), np.sort(IMAGES - 0.1 * np.sign(slopes), axis=0), atol=1e-6
    )


def test_the_papers_augmentation_steps_up_the_gradient_and_then_flips():
    shown = []
    rounds = attacks.substitute_rounds(
        lambda batch: shown.append(np.array(batch)) or np.zeros(len(batch), int),
        IMAGES[:1],
        architecture=partial(models.mlp, hidden=()),
        step_size=0.1,
        flip_every=1,
        epochs=1,
    )
    _, copy = next(rounds)
    for direction in (1, -1):
        step = direction * 0.1 * np.sign(copy.get_weights()[0][:, 0]).reshape(IMAGES.shape[1:])
        next(rounds)
        assert np.isclose(shown[-1], IMAGES[0] + step).all(axis=(1, 2, 3)).any()


def test_a_substitute_reaches_targets_on_a_model_that_tells_only_labels():
    service, targets = labels_only(), (LABELS + 1) % 3
    seeds = toys.grey_images(300, seed=5)
    found = attacks.substitute(
        service,
        IMAGES,
        targets,
        epsilon=2,
        norm="l2",
        seed_images=seeds,
        queries=2400,
        targeted=True,
    )
    assert service.shown == 2400
    assert attacks.distance(found, IMAGES, norm="l2").max() <= 2 + 1e-5
    assert attacks.succeeded(MODEL, found, targets, targeted=True).mean() >= 0.75


@pytest.mark.slow
def test_the_substitute_attack_reaches_the_published_error_on_mnist(cnn):
    images, labels = datasets.load("mnist", "sample", 650)
    oracle = attacks.Oracle(lambda batch: np.argmax(cnn(batch), axis=1))
    found = attacks.substitute(
        oracle, images[150:], labels[150:], epsilon=0.3, seed_images=images[:150]
    )
    assert oracle.queries == 4800
    assert attacks.distance(found, images[150:]).max() <= 0.3 + 1e-6
    assert attacks.succeeded(cnn, found, labels[150:]).mean() >= 0.84


def test_rounded_probabilities_are_read_as_probabilities():
    answers = attacks.Oracle(lambda images: [[0.6, 0.3, 0.2]])(IMAGES[:1])
    np.testing.assert_allclose(answers, np.log([[0.6, 0.3, 0.2]]))
