"""Find the feature maps in a TensorFlow graph, and which of their axes are rows and columns.

Neither shapes nor layer classes can tell: a map may have as many channels as rows, and a custom
layer may transpose or convolve with no sublayer. So the image is followed from one operation to
the next.
"""

from typing import Any, NamedTuple

import tensorflow as tf

Axes = tuple[int, ...]  # where the batch, the rows, the columns and the channels are
CHANNELS_LAST: Axes = (0, 1, 2, 3)
CHANNELS_FIRST: Axes = (0, 2, 3, 1)

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput")
_FUNCTION_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class Layout(NamedTuple):
    """Describes a feature map, or else the last one that a tensor was computed from.

    Attributes:
        size: Rows and columns.
        depth: Convolutions on the longest path from the image. Those of size 1 x 1 do not count.
    """

    axes: Axes
    size: tuple[int | None, int | None]
    channels: int | None
    depth: int

    def describes(self, tensor: Any) -> bool:
        """Say whether this tensor is itself the feature map."""
        return tensor.shape.rank == 4 and self.size == _read(tensor, self.axes).size


Layouts = dict[Any, Layout]  # by `tensor.ref()`, in the order of computation


def follow(images: Any) -> Layouts:
    """Return the layout of each tensor computed so far from these channels-last images."""
    return _follow(images.graph, {images.ref(): _read(images, CHANNELS_LAST)})


def _follow(graph: tf.Graph, layouts: Layouts) -> Layouts:
    for op in graph.get_operations():
        sources = [tensor for tensor in op.inputs if tensor.ref() in layouts]
        if not sources:
            continue
        if op.type in _FUNCTION_CALLS:
            layouts |= _through_function(op, layouts)
            continue
        maps = [tensor for tensor in sources if layouts[tensor.ref()].describes(tensor)]
        source = (maps or sources)[0]
        depth = max(layouts[tensor.ref()].depth for tensor in sources)
        before = layouts[source.ref()]._replace(depth=depth)
        for output in op.outputs:
            layouts[output.ref()] = _after(source, before, output)
    return layouts


def _through_function(op: tf.Operation, layouts: Layouts) -> Layouts:
    """Look inside a `tf.function`. On a CPU, Keras puts channels-first convolutions in one."""
    body = op.graph._get_function(op.get_attr("f").name).graph
    arguments = {
        inner.ref(): layouts[outer.ref()]
        for inner, outer in zip(body.inputs, op.inputs, strict=False)
        if outer.ref() in layouts
    }
    inside = _follow(body, arguments)
    return {
        outer.ref(): inside[inner.ref()]
        for inner, outer in zip(body.outputs, op.outputs, strict=False)
        if inner.ref() in inside
    }


def _after(source: Any, before: Layout, output: Any) -> Layout:
    op = output.op
    if output.shape.rank != 4:
        return before
    if op.type in _CONVOLUTIONS:
        return _convolved(source, before, output)
    if op.type == "Reshape" or not before.describes(source):
        return _reshaped(before, output)
    axes = before.axes
    if op.type == "Transpose":
        order = tf.get_static_value(op.inputs[1]) % 4
        axes = tuple(order.tolist().index(axis) for axis in axes)
    return _read(output, axes, before.depth)


def _convolved(source: Any, before: Layout, output: Any) -> Layout:
    axes = CHANNELS_FIRST if output.op.get_attr("data_format") == b"NCHW" else CHANNELS_LAST
    if before.axes[3] == axes[3]:
        axes = before.axes  # rows and columns may have changed places
    after = _read(output, axes, before.depth)
    if source.op.type == "ExpandDims" and 1 in after.size:
        return before  # a 1D convolution, which TensorFlow runs on a single row
    return after if after.size == (1, 1) else after._replace(depth=before.depth + 1)


def _reshaped(before: Layout, output: Any) -> Layout:
    """Recognise a feature map that was taken apart, by what is left of its shape."""
    after = _read(output, before.axes, before.depth)
    if after.size == before.size or after.channels == before.channels:
        return after
    for axes in (CHANNELS_LAST, CHANNELS_FIRST):
        after = _read(output, axes, before.depth)
        if after.size == before.size and after.channels == before.channels:
            return after
    return before


def _read(tensor: Any, axes: Axes, depth: int = 0) -> Layout:
    _, rows, columns, channels = (tensor.shape[axis] for axis in axes)
    return Layout(axes, (rows, columns), channels, depth)
