"""Work in batches, so that memory stays bounded, with a progress bar if it takes long."""

from collections.abc import Iterator

from tqdm import tqdm

from advbook.inputs import as_count


def batches(count: int, batch_size: int, description: str) -> Iterator[slice]:
    """Yield slices that cover `count` items. A bar shows after five seconds, then clears."""
    batch_size = as_count("batch_size", batch_size)
    starts = range(0, count, batch_size)
    for start in tqdm(starts, description, unit="batch", delay=5, leave=False):
        yield slice(start, start + batch_size)
