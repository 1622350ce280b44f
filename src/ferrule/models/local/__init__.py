"""Models that run in this process."""

from ferrule.models.backend import Backend, Settings


def open_backend(provider: str, name: str, settings: Settings) -> Backend:
    """Cheap: the weights are loaded by the first request, once in a process."""
    from ferrule.models.local.backend import LocalBackend

    return LocalBackend(provider, name, settings)
