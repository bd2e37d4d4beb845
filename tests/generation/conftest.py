import pytest

import tensorplan
from tests.architectures import checkpoint


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tensorplan.load(checkpoint(tmp_path_factory.mktemp("llama"), "llama"))
