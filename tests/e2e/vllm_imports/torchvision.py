"""Lets vLLM's CPU build import the code of models with a vision tower. No image is ever read.

PyPI's torchvision does not load beside a CPU build of torch.
"""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

__version__ = "0.28.0"
__path__ = []


class _EmptySubmodules:
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.startswith("torchvision.") else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = _placeholder


def _placeholder(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return MagicMock(name=name)


sys.meta_path.append(_EmptySubmodules())
