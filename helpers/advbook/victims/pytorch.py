"""A torch.nn.Module. It is handed channels first, in [0, 1], and runs in inference mode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any_only, tree_map_only

from advbook.victims.adapter import Function, only_output
from advbook.victims.bridge import Backward, BridgedAdapter, bridge
from advbook.victims.walk import Key, Plan, Record, Step, Walk

_EXITS = {"numpy", "array", "tolist"}  # these take values out of PyTorch
_FLAT = {"ceil", "fix", "floor", "floor_divide", "floordiv", "round", "sgn", "sign", "trunc"}


class TorchAdapter(BridgedAdapter):
    def __init__(self, module: torch.nn.Module) -> None:
        self.module, self.layout = module, torch.channels_last
        weights = [*module.parameters(), *module.buffers(), torch.zeros(())]
        self.like = next(weight for weight in weights if weight.is_floating_point())

    def answer(self, images: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return _array(self._call(self._tensor(images)))

    def forward(self, images: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Search with the channels last in memory, where convolutions are up to a third faster."""
        try:
            return self._forward(partial(self._call, layout=self.layout), images)
        except Exception:  # it needs the usual layout, as `view` does; any other error comes again
            self.layout = torch.contiguous_format
            return self._forward(self._call, images)

    def recorder(self, image_shape: tuple[int, ...]) -> Callable[[np.ndarray], Record]:
        def record(images: np.ndarray) -> Record:
            walk, outputs = self._walk(None, self._tensor(images).requires_grad_())
            values = {key: _array(value) for key, value in walk.values.items()}
            return Record(walk.steps, values, _array(outputs))

        return record

    def relaxed(self, image_shape: tuple[int, ...], plan: Plan) -> Function:
        return partial(bridge, partial(self._forward, partial(self._relaxed, plan)))

    def _relaxed(self, plan: Plan, pixels: torch.Tensor) -> torch.Tensor:
        walk, outputs = self._walk(plan, pixels)
        if not plan.taps:
            return outputs
        parts = outputs.detach(), torch.stack(walk.tapped).sum(dim=0)
        return torch.cat([part.reshape(len(pixels), -1).float() for part in parts], dim=1)

    def _tensor(self, images: np.ndarray) -> torch.Tensor:
        return torch.tensor(images, dtype=self.like.dtype, device=self.like.device)

    def _call(self, pixels: torch.Tensor, layout: Any = torch.contiguous_format) -> torch.Tensor:
        # A copy, which the module may write to or `view`.
        channels_first = pixels.permute(0, 3, 1, 2).clone(memory_format=layout)
        with _evaluating(self.module):
            return only_output(self.module(channels_first))

    def _forward(
        self, run: Callable[[torch.Tensor], torch.Tensor], images: np.ndarray
    ) -> tuple[np.ndarray, Backward]:
        pixels = self._tensor(images).requires_grad_()
        with torch.enable_grad():
            outputs = run(pixels).reshape(len(images), -1)

        def backward(upstream: np.ndarray) -> np.ndarray:
            if not outputs.requires_grad:
                return np.zeros_like(images)
            weights = torch.tensor(upstream).to(outputs)
            (gradient,) = torch.autograd.grad(
                outputs, pixels, weights, retain_graph=True, materialize_grads=True
            )
            return _array(gradient.float())

        return _array(outputs), backward

    def _walk(self, plan: Plan | None, pixels: torch.Tensor) -> tuple[Walk, torch.Tensor]:
        walk = Walk(plan, lambda tensor: tensor.detach().clone(), torch.Tensor.type_as)
        watcher = _Watcher(walk, pixels, [*self.module.parameters(), *self.module.buffers()])
        with watcher:
            outputs = self._call(pixels)
        return walk, watcher.enter(outputs).tensor


def _array(tensor: torch.Tensor) -> np.ndarray:
    tensor = torch.as_tensor(tensor).detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Switch dropout and batch statistics off for a while, unless `eval` has been called."""
    training = [part for part in module.modules() if part.training and module.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


class _Value(NamedTuple):
    tensor: torch.Tensor  # what the pass goes on with
    origins: frozenset[Key] = frozenset()  # the nearest steps that it depends on
    history: Any = None  # its `grad_fn` when it was last seen


class _Watcher(TorchFunctionMode):
    """Shows a walk the result of every operation that depends on the pixels."""

    def __init__(self, walk: Walk, pixels: torch.Tensor, weights: list[torch.Tensor]) -> None:
        super().__init__()
        self.walk, self.count = walk, len(pixels)
        self.known = {id(weight): _Value(weight) for weight in weights}
        self.alive: list[torch.Tensor] = []  # so that no id is used twice
        self.outside = frozenset[Key]()  # the steps whose values have left PyTorch
        self.anchor = torch.zeros((), requires_grad=True)
        self._visit(pixels, "input", frozenset())

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.__name__.partition(".")[0].strip("_")
        origins: set[Key] = set()

        def swap(tensor: torch.Tensor) -> torch.Tensor:
            value = self.enter(tensor)
            origins.update(value.origins)
            return value.tensor.detach() if name in _EXITS else value.tensor

        with torch.inference_mode(False), torch.enable_grad():
            given, settings = tree_map_only(torch.Tensor, swap, (args, kwargs or {}))
            result = func(*given, **settings)
            if not origins:
                return result
            if name in _EXITS:
                self.outside = frozenset(origins)
            name = settings.get("rounding_mode") or name
            visit = partial(self._visit, name=name, parents=frozenset(origins))
            if name == "setitem":
                visit(given[0])
            if not tree_any_only(torch.Tensor, lambda _: True, result):
                return result
            return tree_map_only(torch.Tensor, lambda tensor: visit(tensor).tensor, result)

    def enter(self, tensor: torch.Tensor) -> _Value:
        """Return what stands for this tensor, after visiting any change that came unseen."""
        if id(tensor) not in self.known:
            if not self.outside or tensor.shape[:1] != (self.count,):
                return _Value(tensor)
            parents, self.outside = self.outside, frozenset()
            return self._visit(tensor, "NumPy", parents)
        value = self.known[id(tensor)]
        if value.tensor is not tensor:
            return self.enter(value.tensor)
        if tensor.grad_fn is not value.history and value.origins:
            return self._visit(tensor, "custom gradient", value.origins)
        return value

    def _visit(self, original: torch.Tensor, name: str, parents: frozenset[Key]) -> _Value:
        tensor = original
        if tensor.is_floating_point() and tensor.ndim and len(tensor) % self.count == 0:
            lost = not tensor.requires_grad and bool(parents)
            if lost:  # so that only this step looks flat, and not all those after it
                tensor = tensor + self.anchor
            step = Step(name, parents, flat=lost or name in _FLAT)
            key, tensor = self.walk.visit(tensor, tuple(tensor.shape[1:]), step)
            parents = frozenset([key])
        value = _Value(tensor, parents, tensor.grad_fn)
        self.known[id(original)] = self.known[id(tensor)] = value
        self.alive.append(original)
        return value
