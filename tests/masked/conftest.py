import pytest

from opwright import kernels


@pytest.fixture(params=["fused", "definition"])
def path(request, monkeypatch):
    """Runs a test on each of the two paths."""
    if request.param == "definition":
        monkeypatch.setattr(kernels, "load", lambda: None)
    else:
        assert kernels.load() is not None, "the C++ extension was not built"
    return request.param
