import pytest

from harness import RELEASES


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param
