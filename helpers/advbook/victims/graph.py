"""Walk through a TensorFlow function by building its graph again, with nested functions opened."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import context
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.ops.handle_data_util import copy_handle_data

from advbook.tracing import compiled
from advbook.victims.walk import Key, Plan, Record, Step, Walk

GATE = "gate"  # the name of a step that sends each image down one of two branches
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_SHAPES = {"Rank", "Shape", "ShapeN", "Size"}
_FLAT = {
    *("Ceil", "Floor", "FloorDiv", "Rint", "Round", "Sign", "TruncateDiv"),
    *("PreventGradient", "StopGradient", "EagerPyFunc", "PyFunc", "PyFuncStateless"),
}


class _Value(NamedTuple):
    tensor: tf.Tensor
    origins: frozenset[Key] = frozenset()  # the nearest steps that it depends on


def recorder(
    function: Callable[[Any], Any], image_shape: tuple[int, ...]
) -> Callable[[np.ndarray], Record]:
    """See `Adapter.recorder`."""
    walk = _new_walk(None)
    run = _rebuilt(function, image_shape, walk, lambda outputs: (outputs, [*walk.values.values()]))

    def record(images: np.ndarray) -> Record:
        outputs, values = run(images)
        arrays = {key: value.numpy() for key, value in zip(walk.values, values, strict=True)}
        return Record(walk.steps, arrays, outputs.numpy())

    return record


def relaxed(
    function: Callable[[Any], Any], image_shape: tuple[int, ...], plan: Plan
) -> Callable[[Any], Any]:
    """See `Adapter.relaxed`."""
    walk = _new_walk(plan)

    def rows(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(tensor, tf.float32), (tf.shape(tensor)[0], -1))

    def finish(outputs: tf.Tensor) -> tf.Tensor:
        if not plan.taps:
            return rows(outputs)
        return tf.concat([tf.stop_gradient(rows(outputs)), sum(map(rows, walk.tapped))], axis=1)

    return _rebuilt(function, image_shape, walk, finish)


def _new_walk(plan: Plan | None) -> Walk:
    return Walk(plan, tf.stop_gradient, lambda tensor, like: tf.cast(tensor, like.dtype))


def _rebuilt(
    function: Callable[[Any], Any],
    image_shape: tuple[int, ...],
    walk: Walk,
    finish: Callable[[tf.Tensor], Any],
) -> Callable[[Any], Any]:
    spec = tf.TensorSpec((None, *image_shape))
    original = compiled(function).get_concrete_function(spec)

    def build(images: tf.Tensor) -> Any:
        graph = images.graph
        original.add_to_graph(graph)  # for the functions that its loops and branches call
        key, images = walk.visit(images, image_shape, Step("input", frozenset(), flat=False))
        captures = [_Value(graph.capture(tensor)) for tensor in original.captured_inputs]
        outputs = _replay(original.graph, [_Value(images, frozenset([key])), *captures], walk)
        return finish(outputs[0].tensor)

    rebuilt = compiled(build, input_signature=[spec], autograph=False)
    rebuilt.get_concrete_function()
    return rebuilt


def _replay(source: Any, inputs: list[_Value], walk: Walk) -> list[_Value]:
    """Add a function graph's operations to the graph that is being built; return its outputs."""
    values = {tensor.name: value for tensor, value in zip(source.inputs, inputs, strict=True)}
    for op in source.get_operations():
        if op.type == "Placeholder" or not op.outputs:
            continue
        given = [values[tensor.name] for tensor in op.inputs]
        if op.type in _CALLS:
            inner = function_def_to_graph(context().get_function_def(op.get_attr("f").name))
            results = _replay(inner, given, walk)
        else:
            results = [_visit(op, given, tensor, walk) for tensor in _copy(op, given)]
        values |= {old.name: new for old, new in zip(op.outputs, results, strict=True)}
    return [values[tensor.name] for tensor in source.outputs]


def _copy(op: tf.Operation, given: list[_Value]) -> list[tf.Tensor]:
    kept = {
        name: value
        for name, value in op.node_def.attr.items()
        if not name.startswith("_") or name == "_gradient_op_type"  # a custom gradient
    }
    tensors, types = [value.tensor for value in given], [old.dtype for old in op.outputs]
    copy = tf.compat.v1.get_default_graph().create_op(op.type, tensors, types, attrs=kept)
    for old, new in zip(op.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
        copy_handle_data(old, new)  # what a variable holds, which a loop passes along
    return copy.outputs


def _visit(op: tf.Operation, given: list[_Value], tensor: tf.Tensor, walk: Walk) -> _Value:
    if op.type == "IdentityN":  # each output is the input in its own place
        given = [given[tensor.value_index]]
    parents = frozenset[Key]().union(*(value.origins for value in given))
    if not parents or op.type in _SHAPES:
        return _Value(tensor)
    if not tensor.dtype.is_floating:
        return _Value(tensor, parents)
    from_floats = any(value.origins and value.tensor.dtype.is_floating for value in given)
    flat = op.type in _FLAT or op.type.startswith("FakeQuant") or not from_floats
    step = Step(GATE if _is_gate(op, given, tensor) else op.type, parents, flat)
    shape = () if tensor.shape.rank is None else tuple(tensor.shape[1:])
    key, tensor = walk.visit(tensor, shape, step)
    return _Value(tensor, frozenset([key]))


def _is_gate(op: tf.Operation, given: list[_Value], result: tf.Tensor) -> bool:
    if not op.type.startswith("Select") or not given[0].origins:
        return False
    return result.shape.rank == 4 and given[0].tensor.shape[1:].num_elements() == 1
