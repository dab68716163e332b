"""The decoder's inner loops, which Numba compiles.

They follow `PixelCNN.call` and `Mixture`, but at chosen pixels only. Numba keeps their machine code
until this file changes, so touch it after a change to what it imports.
"""

from typing import Any, NamedTuple

import numpy as np

from advbook.models.arithmetic import HALF, ONE, ROWS, ZERO, affine, compiled, exp
from advbook.models.mixture import LOG_SCALES, MIDDLE, STRETCH, TOP

DRAW = -1  # in place of a radius
_NARROWEST, _WIDEST = np.array(LOG_SCALES, np.float32)


class Network(NamedTuple):
    """A PixelCNN's `tiled` layers, and its geometry. Pixels are numbered in reading order.

    A tap that is outside the image reads one pixel past the last, which stays zero.
    """

    first: np.ndarray
    places: np.ndarray
    blocks: np.ndarray  # by block, the convolution's values and its gates
    projections: np.ndarray
    last: np.ndarray  # with the mixture's offsets in its bias
    outputs: int
    components: int
    first_taps: np.ndarray  # by pixel
    taps: np.ndarray
    watchers: np.ndarray  # by pixel, those whose distribution depends on its level
    wavefronts: np.ndarray  # by step, its pixels


class Drafts(NamedTuple):
    """Decoded images, by slot and pixel, with all that was computed on the way."""

    levels: np.ndarray
    features: np.ndarray  # each block's input


@compiled
def differences(images: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Count the values in which each of some flat images differs from each of the others."""
    counts = np.empty((len(images), len(others)), np.int64)
    for i, j in np.ndindex(counts.shape):
        count = 0
        for k in range(images.shape[1]):
            count += images[i, k] != others[j, k]
        counts[i, j] = count
    return counts


@compiled
def decode(
    net: Network,
    drafts: Drafts,
    slots: np.ndarray,
    given: np.ndarray,
    stale: np.ndarray,
    radius: int,
) -> None:
    """Decode the `stale` pixels of some drafts again, and those that see a level which changes."""
    outside = len(net.places)
    jobs = np.empty((len(slots) * net.wavefronts.shape[1], 3), np.int64)
    chances = np.empty(TOP + 1, net.last.dtype)
    for wavefront in net.wavefronts:
        count = 0
        for image, slot in enumerate(slots):
            for pixel in wavefront:
                if pixel != outside and stale[image, pixel]:
                    jobs[count] = image, slot, np.int64(pixel)
                    count += 1
        if not count:
            continue
        outputs = _stream(net, drafts, jobs[:count, 1], jobs[:count, 2])
        for job in range(count):
            image, slot, pixel = jobs[job]
            mixture = outputs[job, : net.outputs].reshape(-1, net.components)
            if _choose(mixture, given[image, pixel], radius, drafts.levels[slot, pixel], chances):
                for watcher in net.watchers[pixel]:
                    stale[image, watcher] = True


@compiled
def _stream(net: Network, drafts: Drafts, slots: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the network's outputs at some pixels, and keep their features."""
    count, width, kind = len(pixels), net.places.shape[1], net.last.dtype
    rows, channels = count + -count % ROWS, drafts.levels.shape[2]
    seen = np.zeros((rows, net.first_taps.shape[1], channels), kind)
    for job in range(count):
        for tap in range(seen.shape[1]):
            source = net.first_taps[pixels[job], tap]
            for channel in range(channels if source < len(net.places) else 0):
                seen[job, tap, channel] = drafts.levels[slots[job], source, channel] * (4 / TOP) - 2
    hidden = affine(seen.reshape(rows, -1), net.first)
    for job in range(count):
        for k in range(width):
            hidden[job, k] += net.places[pixels[job], k]

    patches, features = np.zeros((rows, net.taps.shape[1], width), kind), drafts.features
    for block in range(len(net.blocks)):
        active = _elu(hidden.ravel()).reshape(rows, width)
        for job in range(count):
            slot, pixel = slots[job], pixels[job]
            for k in range(width):
                features[slot, block, pixel, k] = active[job, k]
            for tap in range(patches.shape[1]):
                source = net.taps[pixel, tap]
                for k in range(width):
                    patches[job, tap, k] = features[slot, block, source, k]
        values = affine(patches.reshape(rows, -1), net.blocks[block, 0])
        _gate(values.ravel(), affine(patches.reshape(rows, -1), net.blocks[block, 1]).ravel())
        _add(hidden.ravel(), affine(values, net.projections[block]).ravel())
    return affine(hidden, net.last)


@compiled
def _elu(values: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    for k in range(len(values)):
        result[k] = max(values[k], exp(min(values[k], ZERO)) - ONE)
    return result


@compiled
def _gate(values: np.ndarray, gates: np.ndarray) -> None:
    for k in range(len(values)):
        values[k] /= ONE + exp(-gates[k])


@compiled
def _add(values: np.ndarray, others: np.ndarray) -> None:
    for k in range(len(values)):
        values[k] += others[k]


@compiled
def _choose(
    mixture: np.ndarray,
    given: np.ndarray,
    radius: int,
    levels: np.ndarray,
    chances: np.ndarray,
) -> bool:
    """Write one pixel's `levels`, and say if they changed. `mixture` is used up."""
    channels, components = len(levels), mixture.shape[1]
    logits, centres, steepness = mixture[0], mixture[1:], mixture[1 + channels :]
    means = np.empty_like(mixture[:channels])  # the centres, as the earlier channels move them
    for channel in range(channels):
        for k in range(components):
            centres[channel, k] = means[channel, k] = MIDDLE + STRETCH * centres[channel, k]
            scale = min(max(steepness[channel, k], _NARROWEST), _WIDEST)
            steepness[channel, k] = exp(-scale)

    changed, coupling = False, 1 + 2 * channels
    for channel in range(channels):
        level = _pick(logits, means[channel], steepness[channel], given[channel], radius, chances)
        changed |= levels[channel] != level
        levels[channel] = level
        for k in range(components if channel + 1 < channels else 0):  # Bayes's rule
            mean, steep = means[channel, k], steepness[channel, k]
            gap, chances[0] = _gap(level, level, mean, steep), 0
            _add_bins(chances[:1], level, ONE, mean, steep, gap)
            logits[k] += np.log(chances[0]) - gap
        for later in range(channel + 1, channels):
            for k in range(components):
                means[later, k] += mixture[coupling, k] * (level - centres[channel, k])
            coupling += 1
    return changed


@compiled
def _pick(
    logits: np.ndarray,
    means: np.ndarray,
    steepness: np.ndarray,
    given: Any,
    radius: int,
    chances: np.ndarray,
) -> int:
    """Return the likeliest level within `radius` of `given` or, with `DRAW`, that quantile."""
    low, high = 0, TOP
    if radius != DRAW:
        low, high = max(int(given) - radius, 0), min(int(given) + radius, TOP)
    count, greatest = high - low + 1, np.float32(-np.inf)
    for k in range(len(logits)):
        greatest = max(greatest, logits[k] - _gap(low, high, means[k], steepness[k]))
    window = chances[: count + -count % 8]  # whole vectors
    window[:] = 0
    for k in range(len(logits)):
        gap = _gap(low, high, means[k], steepness[k])
        _add_bins(window, low, exp(logits[k] - gap - greatest), means[k], steepness[k], gap)

    if radius != DRAW:
        return low + int(np.argmax(chances[:count]))
    level, wanted = 0, given * chances.sum()
    while chances[level] < wanted and level < TOP:
        wanted -= chances[level]
        level += 1
    return level


@compiled
def _gap(low: int, high: int, mean: Any, steepness: Any) -> Any:
    """Return how many scales lie between a mean and a window. 0 and 255 take in the tails."""
    under = np.float32(low) - mean if low > 0 else ZERO
    over = mean - np.float32(high) if high < TOP else ZERO
    return max(under, over, ZERO) * steepness


@compiled
def _add_bins(window: np.ndarray, low: int, weight: Any, mean: Any, steep: Any, gap: Any) -> None:
    """Add a logistic's probability of each level from `low` on, times `weight` and exp(`gap`).

    It is the product of what lies beyond the bin's inner edge, what lies before its outer edge,
    and 1 - exp(-steep). So nothing cancels, and nothing underflows far out in a tail.
    """
    half, drop = exp(-HALF * steep), exp(-gap)
    for place in range(len(window)):
        level = np.float32(np.int32(low + place))
        lifted = exp(gap - abs(level - mean) * steep)
        odds = lifted * drop
        beyond, before = lifted / (half + odds), ONE / (ONE + odds * half)
        tail = beyond if (level == ZERO) == (level < mean) else before
        inside = (level > ZERO) & (level < np.float32(TOP))
        window[place] += weight * (beyond * before * (ONE - half * half) if inside else tail)
