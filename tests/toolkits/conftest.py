from tests.tools.conftest import call

__all__ = ["call"]
