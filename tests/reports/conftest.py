from tests.gate.conftest import suite

__all__ = ["suite"]
