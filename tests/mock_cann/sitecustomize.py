"""With this folder on PYTHONPATH, the CPU fills in torch_npu's results from its import on.

support/torch_npu.py gives the rest of the environment. Child processes inherit all of it.
"""

import importlib
import importlib.machinery
import sys


class Finder:
    def find_spec(self, name, path=None, target=None):
        spec = name == "torch_npu" and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        run = spec.loader.exec_module

        def run_and_install(module):
            run(module)
            importlib.import_module("mock_values").install()

        spec.loader.exec_module = run_and_install
        return spec


sys.meta_path.insert(0, Finder())
