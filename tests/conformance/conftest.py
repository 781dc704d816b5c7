import pytest


@pytest.fixture
def observe(record_property):
    """Records what a driver does where NVIDIA's text leaves it open. The report compares them."""
    return lambda question, answer: record_property("observed", [question, answer])
