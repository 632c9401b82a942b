"""The interpreters that the tests profile. All but the one running the tests come from `make tools`."""

import subprocess
import sys
from pathlib import Path

from tests.harness import TOOLS, heavy, tool

VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
# Not every mirror of conda-forge has this one. scripts/get-pythons says when it is missing.
if (TOOLS / "pythons/3.15t/bin/python").exists():
    VERSIONS.append("3.15t")
# conda's executables hold the interpreter and its symbols. Debian's is stripped and not relocatable.
OTHER_BUILDS = ["3.14.0", "debian", "shared-3.9", "shared-3.12"]


EVERY_VERSION = ["own", *heavy(VERSIONS)]
EVERY_BUILD = [*EVERY_VERSION, *heavy(OTHER_BUILDS)]

# A program that names a type object gets its own copy, so the library's symbol is not the one in use.
LAUNCHER = """
extern char PyCode_Type[];
int Py_BytesMain(int, char **);
int main(int argc, char **argv) { return argc ? Py_BytesMain(argc, argv) : PyCode_Type[0]; }
"""


def link_shared(version, folder):
    """A small executable that runs a stripped copy of libpython."""
    prefix = tool(f"pythons/{version}")
    library = f"libpython{version}.so.1.0"
    (folder / "bin").mkdir()
    (folder / "lib").mkdir()
    (folder / "lib" / f"python{version}").symlink_to(prefix / "lib" / f"python{version}")
    subprocess.run(["strip", "-o", folder / "lib" / library, prefix / "lib" / library], check=True)
    flags = [f"-L{folder}/lib", f"-l:{library}", f"-Wl,--disable-new-dtags,-rpath,{folder}/lib:{prefix}/lib"]
    subprocess.run(["cc", "-o", folder / "bin/python", "-xc", "-", *flags], input=LAUNCHER, text=True, check=True)
    return folder / "bin/python"


def find_interpreter(name, new_folder):
    if name == "own":
        return Path(sys.executable)
    if name == "debian":
        assert Path("/usr/bin/python3").exists(), "install Debian's python3"
        return Path("/usr/bin/python3")
    if name.startswith("shared-"):
        return link_shared(name.removeprefix("shared-"), new_folder())
    return tool(f"pythons/{name}/bin/python")
