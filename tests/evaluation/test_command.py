"""The `advbook` command, from its arguments to its files and exit codes."""

import csv
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image
from scipy import ndimage, stats

from advbook import cli, evaluation, models, reports
from advbook.evaluation import Findings, everyday
from advbook.evaluation.own import Job, hardening, pace, workers
from advbook.evaluation.paired import Difference
from advbook.training import fitting
from tests import toys
from tests.evaluation.saved import DISTANCES, LABELS, LEVELS, MODEL, PIXELS

AUDIT = "audit m.keras data.npz --epsilon 3/255 --steps 20 --queries 5"


@pytest.fixture
def run(settings, capfd, monkeypatch):
    for name in ("TF_ENABLE_ONEDNN_OPTS", "MPLBACKEND", "TQDM_DISABLE"):
        monkeypatch.setenv(name, "")  # so that the command's defaults do not outlast the test
        monkeypatch.delenv(name)

    def call(line, *more):
        code = cli.main([*line.split(), *more])
        return code, "".join(capfd.readouterr())

    return call


def test_help_imports_no_framework():
    code = "import sys, advbook.cli as c; c.main(['audit', '-h']); exit('keras' in sys.modules)"
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--min-robust-accuracy" in text.stdout


def test_a_pass_says_so_and_writes_every_file(run):
    hostile = ["=cmd|' /C calc'!A0", "a;@SUM(1)"]
    Path("names.txt").write_text("\n".join(hostile))
    code, text = run(
        f"{AUDIT} --min-robust-accuracy 0.1 --save-to out/r --save-csv --save-images",
        "--class-names=names.txt",
    )
    assert code == 0 and "PASSED" in text and "may move by 3 of 255 levels" in text
    assert text.index("Expect about") < text.index("60 of 60 images")
    findings = Findings.load("out/r.json")
    assert findings.robust.value == np.mean(DISTANCES > 3 / 255)
    assert findings.settings["keys"] == ["images", "labels"]
    assert not list(Path("out/.checkpoints").iterdir())

    with Path("out/r.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {"'=cmd|' /C calc'!A0", "a;'@SUM(1)"}
    sources = np.array([int(row["image"][7:-1]) for row in rows])
    smallest = np.array([float(row["smallest_perturbation"] or "inf") for row in rows])
    near = DISTANCES[sources] < 5 / 255
    np.testing.assert_allclose(smallest[near], DISTANCES[sources][near], rtol=0.1, atol=1e-4)

    files = sorted(Path("out/r-images").glob("*.png"))
    written, of = (
        np.array([Image.open(file) for file in files]),
        sources[[int(f.stem) for f in files]],
    )
    assert len(files) == np.sum(DISTANCES < 3 / 255)
    assert (models.predict(MODEL, written) != LABELS[of]).all()
    assert np.abs(written.astype(int) - LEVELS[of]).max() == 3
    paler = PIXELS + 0.75 * (PIXELS.mean(axis=(1, 2, 3), keepdims=True) - PIXELS)
    assert findings.everyday["contrast"][2].value == np.mean(models.predict(MODEL, paler) == LABELS)


def test_the_exit_code_tells_a_miss_from_a_doubt(run):
    code, text = run(f"{AUDIT} --min-robust-accuracy 0.99 --save-to reports/")
    assert code == 1 and "FAILED" in text and "advbook harden" in text
    assert len(list(Path("reports").glob("audit-*.html"))) == 1
    mean_of_batch = keras.layers.Lambda(lambda z: z - keras.ops.mean(z, axis=0))
    keras.Sequential([keras.Input(toys.SHAPE), MODEL, mean_of_batch]).export("odd", verbose=False)
    code, text = run(AUDIT.replace("m.keras", "odd") + " --min-robust-accuracy 0.01")
    assert code == 3 and "INCONCLUSIVE" in text and "PASSED" not in text


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("--save-to model", "model.json is not an earlier report"),
        ("--save-to mine --save-images", "mine-images is not an earlier report"),
        ("--save-to m.keras/r", "Nothing can be written"),
        ("--norm l3", "linf"),
        ("--effort hard", "effort must be"),
        ("--min-robust-accuracy=", "must be a number"),
        ("--epsilom 1", "No such option"),
        ("--input-range -1,x", "input_range must be"),
    ],
)
def test_bad_input_stops_the_command_before_the_model_is_opened(run, more, cause):
    Path("model.json").write_text('{"mine": 1}')
    Path("mine.json").write_text('{\n "kind": "audit",')
    Path("mine-images").mkdir()
    Path("mine-images/00000.png").touch()
    Path("m.keras").write_text("opening this would be another error")
    code, text = run(f"{AUDIT} {more}")
    assert code == 2 and cause in text and "Traceback" not in text
    assert Path("model.json").read_text() == '{"mine": 1}'


def test_checkpoints_outlast_a_report_that_could_not_be_written(settings, monkeypatch):
    def full_disk(findings):
        raise OSError

    with pytest.raises(OSError):
        Job(settings()).run(then=full_disk)
    monkeypatch.setattr(workers, "audit_part", lambda *_, **__: pytest.fail("attacked again"))
    twin = Job(settings())
    # The twin finishes, and clears the checkpoints, while this run is writing its report.
    findings = Job(settings()).run(then=lambda _: twin.run())
    assert findings.robust.value == np.mean(DISTANCES > 0.01)


def test_a_checkpoint_is_not_used_for_a_model_whose_code_has_changed(settings):
    with pytest.raises(ZeroDivisionError):
        Job(settings()).run(then=lambda _: 1 / 0)
    job = Job(settings())
    kernel, bias = job.subject.saved.network.get_weights()
    job.subject.saved.network.set_weights([-kernel, -bias])  # behind the hash's back
    assert job.run().robust.value == 0


def test_a_time_limit_gives_a_true_report_on_a_sample_that_passes_no_gate_by_luck(
    settings, monkeypatch
):
    sizes = iter([12])
    monkeypatch.setattr(pace.Pace, "fitting", lambda *_: next(sizes, 0))
    job = Job(settings(epsilon=1e-4, minutes=1, min_robust_accuracy=0.9))
    findings = job.run()
    assert [int(image["name"][7:-1]) for image in findings.images] == job.rows[:12].tolist()
    assert findings.robust.value == 1 and findings.status == "inconclusive"
    assert any("12 of 60" in note for note in findings.notes)


def test_no_image_is_begun_that_would_not_fit_in_the_time(monkeypatch):
    monkeypatch.setattr(pace.time, "monotonic", lambda: 0.0)
    clock = pace.Pace(100, 1, 0.0)
    monkeypatch.setattr(pace.time, "monotonic", lambda: 20.0)
    clock.attacked = 10
    assert [clock.fitting(50, 0), clock.fitting(50, 15), clock.fitting(8, 0)] == [20, 5, 8]


def test_a_cluster_finds_the_same_even_if_it_loses_a_worker(settings, monkeypatch):
    def findings(**changes):
        job = Job(settings(**changes))
        job.subject.batch_size = 8
        return job.run()

    alone, report, lost = findings(), pace.Pace.report, []
    local = LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    )
    with local as cluster, Client(cluster, set_as_default=False) as client:

        def lose_a_worker(*given):
            if not lost:
                lost.append(max(client.processing().items(), key=lambda item: len(item[1]))[0])
                (nanny,) = (w for w in cluster.workers.values() if w.worker_address == lost[0])
                nanny.process.process._process.kill()
            report(*given)

        monkeypatch.setattr(pace.Pace, "report", lose_a_worker)
        assert findings(scheduler=cluster.scheduler_address) == alone and lost


def two_cues():
    """One pixel is a clear cue, and the model leans on the faint ones that 8/255 reverses."""
    labels = np.arange(200) % 2
    images = 0.5 + (labels - 0.5)[:, None, None, None] * np.full(toys.SHAPE, 0.04)
    images += np.random.default_rng(0).uniform(-0.005, 0.005, images.shape)
    images[:, 0, 0, 0] = 0.1 + 0.8 * labels
    stack = [keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input(toys.SHAPE), *stack])
    model.set_weights([np.full((60, 1), 0.5), np.zeros(1)])
    model.save("weak.keras")
    np.savez("cues.npz", images=images, labels=labels)
    return "cues.npz --epsilon 8/255 --input-range -1,1"


def test_the_whole_story_with_an_interruption(run, monkeypatch):
    given, short = two_cues(), "--steps 5 --queries 5"
    original, batches, epochs = Path("weak.keras").read_bytes(), fitting.batches, []

    def interrupted(count, size, description):
        epochs.append(description)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return batches(count, size, description)

    monkeypatch.setattr(fitting, "batches", interrupted)
    harden = f"harden weak.keras {given} --learning-rate 0.05 --save-to"
    assert "the original model" in run(harden, "weak.keras")[1]
    assert [run(harden, "hard.keras")[0] for _ in range(2)] == [130, 0]
    assert epochs[2:4] == ["Epoch 3/10"] * 2 and Path("weak.keras").read_bytes() == original
    assert keras.saving.load_model("hard.keras").output_shape == (None, 1)

    run(f"audit weak.keras {given} {short} --held-out --save-to before")
    assert "were left out: 1" in run(f"audit hard.keras {given} {short} --save-to after")[1]
    before, after = map(Findings.load, ("before.json", "after.json"))
    with hardening.zipfile.ZipFile("hard.keras") as archive:
        trained_on = json.loads(archive.read("advbook.json"))["trained_on"]
    assert len({*trained_on, *(image["sha256"] for image in after.images)}) == 200
    assert len(trained_on) + len(after.images) == 200
    assert (before.robust.value, after.robust.value) == (0, 1)
    code, text = run("compare before.json after.json")
    assert code == 0 and "under attack is higher" in text

    resized = [
        dataclasses.replace(after, settings=after.settings | {"norm": "l2", "image_size": [n, n]})
        for n in (4, 16)
    ]
    with pytest.raises(ValueError, match="another strength"):
        evaluation.compare(*resized)
    for change, cause in {"epsilon": "budgets differ", "images": "different images"}.items():
        plain = json.loads(Path("after.json").read_text())
        if change == "images":
            plain["images"][0]["sha256"] = "0"
        else:
            plain["settings"]["epsilon"] /= 2
        Path("other.json").write_text(json.dumps(plain))
        code, text = run("compare before.json other.json")
        assert code == 2 and cause in text


def test_the_paired_test_and_its_interval():
    assert Difference(9, 1, 100).p_value == pytest.approx(2 * stats.binom.cdf(1, 10, 0.5))
    draws = np.random.default_rng(0).multinomial(60, [0.15, 0.05, 0.8], 2000)
    changes = [Difference(gained, lost, 60).change for gained, lost, _ in draws]
    assert 0.94 < np.mean([change.low < 0.1 < change.high for change in changes]) < 0.98


def test_a_report_of_the_first_format_can_be_compared_and_tabled(tmp_path):
    old = Findings.load(Path(__file__).parents[1] / "released" / "report.json")
    assert evaluation.compare(old, old).robust == Difference(0, 0, len(old.images))
    reports.save_csv(tmp_path / "r.csv", old)
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1 + len(old.images)


def test_turns_and_shifts_are_numpys_and_scipys():
    square = PIXELS[:2, :, :4]
    turned = everyday.turn_and_shift(square, 90, np.zeros(2))
    np.testing.assert_allclose(turned, np.rot90(square, axes=(1, 2)), atol=1e-6)
    moved = everyday.turn_and_shift(PIXELS, 0, np.array([1, -0.5]))
    expected = ndimage.shift(PIXELS, (0, 1, -0.5, 0), order=1, mode="nearest")
    np.testing.assert_allclose(moved, expected, atol=1e-6)
