"""Keeping Python's garbage collector from walking through imported libraries after every task.

Spark's workers run a full collection whenever a task ends. With numba and pandas loaded, that takes
longer than most small tasks do.
"""

import gc
import sys

_n_frozen_modules = 0


def freeze_imports() -> None:
    """Exempt all present objects from later collections, if modules have been imported since.

    Call it before a task has any data. Such objects are still freed when nothing refers to them,
    unless they are in a cycle.
    """
    global _n_frozen_modules
    if len(sys.modules) > _n_frozen_modules:
        _n_frozen_modules = len(sys.modules)
        gc.freeze()
