"""`record --ops` puts this folder on PYTHONPATH, so that every interpreter of the target runs this file.
So does `perflat.profile()` under Yama, whose children must consent to being read.

It must parse on any Python, 2.7 included, and it makes way for the interpreter's own sitecustomize.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_perflat_probes"  # Not "perflat": the target may have another version of that, or none.


def _start_probes():  # type: () -> None
    from importlib import import_module
    from importlib.machinery import ModuleSpec, SourceFileLoader

    folder = os.path.dirname(_HERE)
    package = type(sys)(_PACKAGE)
    package.__spec__ = ModuleSpec(_PACKAGE, None, is_package=True)
    package.__path__ = [folder]
    package.__file__ = os.path.join(folder, "__init__.py")
    sys.modules[_PACKAGE] = package
    SourceFileLoader(_PACKAGE, package.__file__).exec_module(package)
    if os.environ.get("PERFLAT_HELPER"):
        import_module(_PACKAGE + ".consent").consent_unless_open()
    if os.environ.get("PERFLAT_OPS") and import_module(_PACKAGE + ".transport").folder is not None:
        import_module(_PACKAGE + ".frameworks").collect_until_exit()


def _run_own_sitecustomize():  # type: () -> None
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    finally:
        # The import that is running this file expects to find some module under the name.
        sys.modules.setdefault(__name__, this_module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    if sys.version_info[:2] >= (3, 9) and (os.environ.get("PERFLAT_SPOOL") or os.environ.get("PERFLAT_HELPER")):
        _start_probes()
except Exception as error:
    sys.stderr.write("perflat: the probes cannot run in this interpreter: " + repr(error) + "\n")
# Where there is none, this raises the ImportError that site.py expects and passes over.
_run_own_sitecustomize()
