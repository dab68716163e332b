import json
import re

import numpy as np
import pytest

from advbook.evaluation import stored
from tests.schedule import cases

# test_pixeldefend.py and the chapter on stickers recompute their own slices.
NAMES = [name for name in stored.TABLES if not re.search("pixeld|sticker", name)]
QUICK = re.compile("distill|label|squeezed-3|l2-2|fashion_mnist/vae-evasion")


@pytest.mark.parametrize("name", stored.TABLES)
def test_no_table_is_stale(name):
    assert {len(row) for row in stored.load(name).values()} == {stored.TABLES[name].count}


@pytest.mark.parametrize("name", cases(NAMES, quick=QUICK.search))
def test_a_recomputed_slice_agrees_with_the_stored_table(name, needs):
    if stored.TABLES[name].split == "test" or "alarm" in name:
        needs(name.split("/")[0])
    table, fresh = stored.load(name), stored.TABLES[name].run(count=16)
    assert list(table) == list(fresh)
    # Many attacks on a detector end near its threshold: another TensorFlow tips up to a quarter.
    limit = 8 if "vae" in name else 3
    for row, outcomes in table.items():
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
