from advbook import zoo
from advbook.evaluation import leaderboard, stored


def test_every_stored_defence_is_listed_and_its_columns_are_nested():
    entries = leaderboard.entries()
    assert len({(e.dataset, e.threat, e.defence) for e in entries}) == len(entries)
    kinds = ("/audit-", "/aware-", "-alarm", "-evasion", "/smoothing", "/undefended")
    tables = [n for n in stored.TABLES if any(k in n for k in kinds) and not n.endswith("-test")]
    assert len(entries) == len(tables)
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
