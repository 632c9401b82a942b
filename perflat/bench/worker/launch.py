"""The script that starts the worker: launch.py JOB.json."""

import os
import sys


def _launch() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    # Load the worker under a private name, so that it never shadows a target's `models` or `timing`.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    import importlib.util

    spec = importlib.util.spec_from_file_location("_perflat_bench", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("_perflat_bench.job").run_job(sys.argv[1])


if __name__ == "__main__":
    _launch()
