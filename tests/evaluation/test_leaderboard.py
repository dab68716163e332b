from advbook import evaluation, zoo
from advbook.evaluation import leaderboard
from advbook.experiments.tables import TABLES


def test_ones_own_defence_takes_its_place_among_the_rows(digits):
    model = zoo.load("mnist/mlp")
    report = evaluation.audit(model, *digits, epsilon=0.3, steps=5, source=model)
    mine = leaderboard.entry(report, dataset="mnist", defence="<mine>")
    rows = [e for e in leaderboard.entries(mine) if (e.dataset, e.threat) == ("MNIST", "L∞ 0.3")]
    table = leaderboard.table(rows)
    assert list(table.index).index("<mine>") > list(table.index).index("PGD training")
    assert table.loc["<mine>", ["real", "verdict", "images"]].tolist() == [
        "0 [0,\xa06]",
        "conclusive",
        64,
    ]


def test_truly_robust_models_are_conclusive_and_no_old_figure_passes_for_one():
    words = {(e.dataset, e.defence): e.verdict.word for e in leaderboard.entries()}
    for row in [
        ("MNIST", "interval training"),
        ("MNIST", "PGD training"),
        ("CIFAR-10", "ResNet + PD"),
    ]:
        assert words[row] == "conclusive"
    assert {e.verdict.word for e in leaderboard.entries() if not e.verdict.protocol} <= {
        "not converged"
    }


def test_every_stored_defence_is_listed_and_its_columns_are_nested():
    entries = leaderboard.entries()
    assert len({(e.dataset, e.threat, e.defence) for e in entries}) == len(entries)
    assert len(entries) == sum(bool(getattr(table, "title", None)) for table in TABLES.values())
    for entry in entries:
        flags = entry.outcomes
        assert len({len(row) for row in flags.values()}) == 1
        assert flags["unaware"][flags["aware"]].all()
        assert flags["aware"][flags.get("certified", [])].all()


def test_a_pipeline_costs_all_of_its_models():
    (entry,) = (
        e for e in leaderboard.entries() if (e.dataset, e.defence) == ("CIFAR-10", "VGG + PD")
    )
    minutes = sum(zoo.card(f"cifar10/{name}")["minutes"] for name in ("vgg", "pixelcnn"))
    assert entry.minutes == round(minutes, 1)
