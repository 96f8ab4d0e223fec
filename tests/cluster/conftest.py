import signal

import pytest


@pytest.fixture(autouse=True)
def _ctrl_c_is_heard():
    """A shell ignores it for a command in the background, and so would that command's children."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
