from tests.gate.conftest import project

__all__ = ["project"]
