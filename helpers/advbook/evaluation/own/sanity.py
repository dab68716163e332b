"""Is the model fed as it was in training? If not, any figure for its robustness is meaningless."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

from advbook import models
from advbook.evaluation.intervals import rate
from advbook.evaluation.own.data import class_by_class
from advbook.evaluation.own.model import Scaling
from advbook.evaluation.own.subject import Subject
from advbook.models.vgg import DEVIATION, MEAN

_USUAL = (
    Scaling("0, 1"),
    Scaling("0, 255"),
    Scaling("-1, 1"),
    Scaling("0, 1", ", ".join(map(str, MEAN)), ", ".join(map(str, DEVIATION))),
    Scaling("0, 255", "103.939, 116.779, 123.68", colours="bgr"),
)
_FEW = 8  # wrong images, of which another scaling must mend a third to be tried on all


def check(subject: Subject, rows: np.ndarray) -> list[str]:
    """Classify some of each class. Stop if that is near chance; else return any better settings."""
    rows = rows[class_by_class(subject.labels[rows])[: max(64, 2 * subject.batch_size)]]
    answers, labels = subject.answers(rows), subject.labels[rows]
    hints = _better_settings(subject, rows, answers)
    if _near_chance(answers, labels, len(subject.class_names)):
        raise ValueError(
            f"Clean accuracy is {rate(answers == labels)} on {len(rows)} images, near chance when "
            "all classes count alike, so an audit would mean nothing. The likely causes: "
            "input_range, mean, std or colours is not as in training; the classes are in another "
            "order (set class_names); or the model is untrained, or always gives one answer. "
            + " ".join(hints)
        )
    return [f"{hint} Check which the model was trained with." for hint in hints]


def _near_chance(answers: np.ndarray, labels: np.ndarray, classes: int) -> bool:
    """Judge by the mean over classes, since one fixed answer scores well on unbalanced data."""
    present = np.unique(labels)
    mean = np.mean([np.mean(answers[labels == label] == label) for label in present])
    return mean < min(1 / classes + 0.1, 3 / classes) or len(set(answers)) == 1 < len(present)


def _better_settings(subject: Subject, rows: np.ndarray, answers: np.ndarray) -> list[str]:
    """Try the usual scalings and the best order of classes, and describe any that do far better."""
    labels, names, scaling = subject.labels[rows], subject.class_names, subject.scaling
    now, found = rate(answers == labels), {}
    if now.high == 1:
        return []
    wrong = rows[answers != labels][:_FEW]
    examples = subject.data.read(rows[: min(subject.batch_size, 4)])
    for other in _USUAL[: 5 if examples.shape[3] == 3 else 3]:
        changes = [f'{k}="{v}"' for k, v in vars(other).items() if v != getattr(scaling, k)]
        view = models.Logits(subject.saved.behind(other, examples), examples.shape[1:], examples)
        if np.mean(subject.answers(wrong, view) == subject.labels[wrong]) > 1 / 3:
            found[", ".join(changes)] = rate(subject.answers(rows, view) == labels)
    if len(rows) >= 5 * len(names):  # with fewer, some order would fit any answers
        counts = confusion_matrix(answers, labels, labels=range(len(names)))
        order = linear_sum_assignment(counts, maximize=True)[1]
        found[f'class_names="{", ".join(names[n] for n in order)}"'] = rate(
            order[answers] == labels
        )
    return [
        f"On {now.count} of the images, accuracy is {now}, but with {setting} it is {estimate}."
        for setting, estimate in sorted(found.items(), key=lambda item: -item[1].value)
        if estimate.low > now.value
    ][:2]
