import json

import numpy as np
import pytest

from advbook.evaluation import stored


@pytest.mark.parametrize("name", stored.TABLES)
def test_a_recomputed_slice_agrees_with_the_stored_table(name):
    table, fresh = stored.load(name), stored.TABLES[name].run(count=16)
    assert list(table) == list(fresh)
    for row, outcomes in table.items():
        assert len(outcomes) == stored.TABLES[name].count
        # Other random draws tip close cases, and a prior term makes many cases close.
        allowed = 0 if row == "no attack" else 6 if "prior" in row or "all-terms" in row else 4
        assert np.sum(outcomes[:16] != fresh[row]) <= allowed, row


@pytest.mark.parametrize("part", ["weights", "settings", "format_version"])
def test_a_stale_table_is_refused(part, tmp_path):
    table = json.loads((stored.RESULTS / "mnist" / "vae-evasion.json").read_text())
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist" / "vae-evasion.json").write_text(json.dumps(table | {part: "other"}))
    with pytest.raises(ValueError, match=f"stale in its {part}"):
        stored.load("mnist/vae-evasion", folder=tmp_path)
