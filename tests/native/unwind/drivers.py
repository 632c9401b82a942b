"""Builds this folder's C programs against the unwinder, for this machine or for an emulated one."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.harness import ROOT

HERE = Path(__file__).parent
NATIVE = ROOT / "native"
UNWINDER_SOURCES = sorted(NATIVE.glob("unwind/*.c"))
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
C_FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{NATIVE}"]


@dataclass(frozen=True)
class Machine:
    prefix: str = ""
    emulator: tuple = ()

    @property
    def compiler(self):
        return f"{self.prefix}gcc" if self.prefix else "cc"

    def libc(self):
        found = subprocess.check_output([self.compiler, "-print-file-name=libc.so.6"], text=True)
        return os.path.realpath(found.strip())


HOST = Machine()
AARCH64 = Machine("aarch64-linux-gnu-", ("qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"))


class Builder:
    """Compiles the unwinder once, and links programs against it."""

    def __init__(self, machine, folder, flags=()):
        self.machine, self.folder, self.flags = machine, folder, [*C_FLAGS, *flags]
        self.programs = {}
        subprocess.run([machine.compiler, *self.flags, "-c", *UNWINDER_SOURCES], cwd=folder, check=True)

    def program(self, *sources, flags=()):
        if (sources, flags) not in self.programs:
            output = self.folder / f"{Path(sources[0]).stem}-{len(self.programs)}"
            inputs = [*(HERE / source for source in sources), *self.folder.glob("*.o")]
            subprocess.run([self.machine.compiler, *self.flags, *flags, "-o", output, *inputs], check=True)
            self.programs[sources, flags] = output
        return self.programs[sources, flags]

    def json_lines(self, program, *arguments, questions=()):
        output = subprocess.check_output(
            [*self.machine.emulator, program, *map(str, arguments)], input="\n".join(questions), text=True
        )
        return [json.loads(line) for line in output.splitlines()]

    def inspect(self, path, questions):
        return self.json_lines(self.program("inspect_elf.c"), path, questions=questions)
