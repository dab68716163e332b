"""Full float32 arithmetic, for results that rest on small differences."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turn TensorFloat-32 off for a block or a function, and then put the settings back.

    Recent NVIDIA GPUs use it by default. It keeps 10 of a factor's 23 bits, an error that is larger
    than a certificate's margin, or than the audit's checks allow for rounding.
    """
    with ExitStack() as stack:
        if tf := sys.modules.get("tensorflow"):  # a framework that is not imported runs no model
            config = tf.config.experimental
            before = config.tensor_float_32_execution_enabled()
            stack.callback(config.enable_tensor_float_32_execution, before)
            config.enable_tensor_float_32_execution(False)
        if jax := sys.modules.get("jax"):
            stack.enter_context(jax.default_matmul_precision("highest"))
        if torch := sys.modules.get("torch"):
            cudnn = torch.backends.cudnn  # PyTorch's default has it in convolutions only
            with suppress(RuntimeError):  # the user has chosen, through `fp32_precision`
                stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False
        yield
