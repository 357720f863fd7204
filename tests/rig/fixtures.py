"""The rig as pytest fixtures."""

import pytest

from aicli_plugin_demo.scripted import ScriptedModel
from tests.rig import clis
from tests.rig.dialects import DIALECTS


@pytest.fixture
def model():
    """A running scripted model that speaks every dialect."""
    with ScriptedModel(dialects=DIALECTS) as server:
        yield server


@pytest.fixture
def real_env(home, model):
    """The whole environment in which the real CLIs talk to `model`."""
    return clis.configure(home, model)
