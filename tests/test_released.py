"""Files that version 0.5.0 (commit 4c754c7) wrote, and the examples that it documented."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from advbook import datasets, models, reports, zoo
from advbook.detectors import AdversarialVAE
from advbook.evaluation.own import Findings

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
IMAGES = datasets.load("mnist", "sample", 6)[0]


def test_a_detector_opens_whole():
    detector = AdversarialVAE.load(RELEASED / "detector.safetensors", zoo.load("mnist/linear"))
    assert (detector.samples, detector.temperature) == (3, 0.5)
    assert detector.threshold == EXPECTED["threshold"]
    np.testing.assert_allclose(detector.score(IMAGES), EXPECTED["scores"], rtol=1e-3)


def test_a_pixelcnn_opens_whole():
    pixelcnn = models.PixelCNN.from_file(RELEASED / "pixelcnn.safetensors")
    np.testing.assert_allclose(pixelcnn.bits_per_dim(IMAGES), EXPECTED["bits_per_dim"], rtol=1e-4)
    np.testing.assert_allclose(pixelcnn.p_values(IMAGES), EXPECTED["p_values"], atol=0.016)


def test_a_report_opens_whole_and_claims_no_verdict_that_it_never_had(tmp_path):
    findings = Findings.load(RELEASED / "report.json")
    findings.save(tmp_path / "again.json")
    old, new = (
        json.loads(p.read_text()) for p in (RELEASED / "report.json", tmp_path / "again.json")
    )
    old_summary, new_summary = old.pop("summary"), new.pop("summary")
    assert re.findall(r"\[.*?\]", old_summary.pop("verdict")) == re.findall(
        r"\[.*?\]", new_summary["verdict"]
    )
    assert old_summary.items() < new_summary.items() and old.items() < new.items()
    assert new_summary["conclusive"] is None
    assert str(findings.robust) in reports.sections(findings)["Verdict"]


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("readme", r"\d+\.\d% \[.*Robust accuracy"),
        pytest.param(
            "api",
            r"and undetected: \d.*\d+ queries.*Robust accuracy.*p-values",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_examples_still_run(name, printed, needs, capsys):
    if name == "api":
        needs("mnist")
    exec(
        "".join(re.findall(r"```python\n(.*?)```", (RELEASED / f"{name}.txt").read_text(), re.S)),
        {},
    )
    assert re.search(printed, capsys.readouterr().out, re.S)
