"""How tools reach a model: through its API, in its prompt, or in its prompt under a grammar."""

from ferrule.models.backend import Backend
from ferrule.models.modes.choice import enforcer_for
from ferrule.models.modes.preloading import Preloading
from ferrule.models.modes.selecting import Selecting
from ferrule.models.modes.switch import Switch


def with_mode(backend: Backend, mode: str, provider: str, api: str, name: str) -> Backend:
    return Preloading(Selecting(Switch(backend, mode, enforcer_for(mode, provider, api), name)))
