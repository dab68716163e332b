import json
import re

import numpy as np
import pytest

from advbook.evaluation import stored


# The chapters on PixelDefend and on stickers recompute their own slices.
@pytest.mark.parametrize("name", [n for n in stored.TABLES if not re.search("pixeld|sticker", n)])
def test_a_recomputed_slice_agrees_with_the_stored_table(name, needs):
    if stored.TABLES[name].split == "test" or "alarm" in name:
        needs(name.split("/")[0])
    table, fresh = stored.load(name), stored.TABLES[name].run(count=16)
    assert list(table) == list(fresh)
    # Many attacks on a detector end near its threshold: another TensorFlow tips up to a quarter.
    limit = 8 if "vae" in name else 3
    for row, outcomes in table.items():
        assert len(outcomes) == stored.TABLES[name].count
        assert np.sum(outcomes[:16] != fresh[row]) <= limit * (row not in ("no attack", "clean")), (
            row
        )
    assert np.mean([table[row][:16] != fresh[row] for row in table]) <= 0.3


@pytest.mark.parametrize("part", ["weights", "settings", "format_version"])
def test_a_stale_table_is_refused(part, tmp_path):
    table = json.loads((stored.RESULTS / "mnist" / "vae-evasion.json").read_text())
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist" / "vae-evasion.json").write_text(json.dumps(table | {part: "other"}))
    with pytest.raises(ValueError, match=f"stale in its {part}"):
        stored.load("mnist/vae-evasion", folder=tmp_path)
