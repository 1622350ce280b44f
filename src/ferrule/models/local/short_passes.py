"""Forced tokens, guesses and tool results make short passes, which MKL's usual matrix product is slow at."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

SLOW_LENGTHS = range(4, 49)
_LONGEST_BLOCKWISE = 15
_BLOCK = 64


class ShortPass(TorchFunctionMode):
    """While it is active, a linear layer computes the same product in a faster order."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and not kwargs:
            inputs, weight, bias = args[0], args[1], args[2] if args[2:] else None
            rows = inputs.reshape(-1, inputs.shape[-1])
            if len(rows) in SLOW_LENGTHS:
                outputs = _product(rows, weight).reshape(*inputs.shape[:-1], -1).contiguous()
                return outputs if bias is None else outputs + bias
        return func(*args, **kwargs or {})


def _product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    if len(rows) > _LONGEST_BLOCKWISE or len(weight) % _BLOCK:
        return (weight @ rows.T.contiguous()).T
    # A block of weights stays in the processor's cache for all the rows.
    blocks = weight.reshape(-1, _BLOCK, weight.shape[1])
    return torch.bmm(rows.expand(len(blocks), -1, -1), blocks.mT).transpose(0, 1)
