"""What decoding needs from a framework that runs a model."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Logits: TypeAlias = NDArray[np.float32]


class Engine(Protocol):
    def new_cache(self) -> Any: ...

    def can_trim(self, cache: Any) -> bool:
        """Recurrent layers and full sliding windows cannot forget their last tokens."""

    def trim(self, cache: Any, count: int) -> None: ...

    def forward(self, tokens: Sequence[int], cache: Any, last: int) -> Logits:
        """Add the tokens to the cache. Returns a row of logits for each of the `last` of them."""
