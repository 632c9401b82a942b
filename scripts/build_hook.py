"""Hatchling hook that compiles the helper into the wheel."""

import platform
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class HelperBuildHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.system() != "Linux":
            raise SystemExit("perflat runs on Linux only.")
        try:
            # A newer compiler's warnings must not stop an install. CI keeps them as errors.
            subprocess.run(
                ["make", "-C", "native", "all", "WERROR=", f"PYTHON={sys.executable}"], cwd=self.root, check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise SystemExit(
                f"perflat could not compile its helper ({error}). Install make and a C compiler "
                "(Debian and Ubuntu: apt-get install build-essential), then try again."
            ) from None
        build_data["artifacts"] += ["perflat/record/perflat-helper", "perflat/*/*.so"]
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
