"""Python imports this as each process of `opwright simulate` starts."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_one_that_this_hides() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_run_the_one_that_this_hides()
# The program may start another Python, which lacks opwright.
if "OPWRIGHT_SIMULATION" in os.environ and all(map(importlib.util.find_spec, ("opwright", "wrapt"))):
    importlib.import_module("opwright.simulating.process").prepare()
