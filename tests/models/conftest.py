import pytest
from fake_provider.client_side import Weather


@pytest.fixture
def weather():
    return Weather()


@pytest.fixture(params=["ours", "wrapper"])
def either_stream(request):
    """Options under which we read the stream, and then under which LiteLLM's wrapper does."""
    return {"logger_fn": lambda details: None} if request.param == "wrapper" else {}
