"""The `perflat` command. Each subcommand is a module that is imported only when it runs."""

import os
import site
import sys
from importlib.machinery import PathFinder

_REQUIRED_PACKAGES = ("click", "elftools", "numpy", "pandas", "psutil", "pycxxfilt", "rich")


def _drop_the_targets_paths() -> None:
    """PYTHONPATH and the working folder are the profiled command's. Its environment is left as it is."""
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    if sys.path[:1] == [os.getcwd() if sys.argv[0].endswith("__main__.py") else None]:  # python -m perflat
        entries.append(sys.path[0])
    if not entries:
        return
    library = os.path.dirname(os.__file__)
    installed = {library, os.path.join(library, "lib-dynload"), *site.getsitepackages(), site.USER_SITE}
    foreign = set(map(os.path.abspath, entries)) - installed
    own = [entry for entry in sys.path if entry not in foreign]
    # Spack, Nix and `pip --target` install through PYTHONPATH. Then it is searched, but last.
    if not all(PathFinder.find_spec(name, own) for name in _REQUIRED_PACKAGES):
        own += [entry for entry in sys.path if entry in foreign]
    sys.path[:] = own


def main() -> None:
    _drop_the_targets_paths()
    from perflat.cli.group import run

    run()
