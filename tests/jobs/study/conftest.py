import pytest
from trials import Sites, trial


@pytest.fixture(scope="session")
def sites():
    return Sites(trial())


@pytest.fixture(scope="session")
def study(sites):
    return sites.study(derive={"old": "age >= 70"})


@pytest.fixture
def pooled():
    frame = trial()
    return frame.assign(old=frame.age >= 70)
