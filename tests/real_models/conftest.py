def pytest_ignore_collect(config):
    """These files import torch, which is installed only where `-m` names it."""
    return "torch" not in config.getoption("markexpr") or None
