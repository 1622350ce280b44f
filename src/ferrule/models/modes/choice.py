"""Which mode suits a model on a backend, and why."""

from dataclasses import dataclass

from ferrule.errors import FerruleError
from ferrule.models.backend import Capabilities
from ferrule.models.dialects.table import HERMES, Dialect, detect
from ferrule.models.modes.enforcers import ENFORCERS

MODES = ("auto", "native", "prompted", "constrained")


@dataclass(frozen=True, slots=True)
class Choice:
    mode: str
    reason: str
    dialect: Dialect
    trained: bool  # The model's template has tools, so it needs no lesson in calling them.


def require_possible(mode: str, provider: str) -> None:
    if mode not in MODES:
        raise FerruleError(f"mode cannot be {mode!r}. Use one of: {', '.join(MODES)}.")
    if mode == "constrained" and provider not in ENFORCERS:
        raise FerruleError(
            f'{provider} cannot enforce a grammar. Use mode="prompted", or one of these: {", ".join(ENFORCERS)}.'
        )


def choose(asked: str, provider: str, name: str, capabilities: Capabilities, *, refusal: str = "") -> Choice:
    """`refusal`: what the server said when it rejected tools."""
    dialect, enforcer = detect(name, capabilities.template), ENFORCERS.get(provider)
    trained = bool(capabilities.tools) and not refusal
    if asked != "auto":
        mode, reason = asked, "it was asked for"
    elif refusal or capabilities.tools is False:
        mode = "constrained" if enforcer else "prompted"
        reason = f"the server rejected tools ({refusal})" if refusal else "the model's template has no tools"
    elif enforcer and enforcer.preferred and trained and dialect.has_grammar:
        mode, reason = "constrained", f"a grammar can hold the model to its own {dialect.name} format"
    else:
        mode, reason = (
            "native",
            "the model has its own tool calling" if trained else "nothing says it lacks tool calling",
        )
    if enforcer and mode == "constrained":
        own = enforcer.dialect or (dialect if dialect.has_grammar else HERMES)
        return Choice(mode, reason, own, trained and own is dialect)
    return Choice(mode, reason, dialect, trained)
