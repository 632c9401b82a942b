"""Check that includes run one way between the folders of native/. Usage: check_includes.py [FOLDER]"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder includes only itself and the layers after its own. Folders on one line do not include each other.
LAYERS = [
    ["session", "probes", "preload"],
    ["sources/replay", "sources/timer"],
    ["sources/perf", "sources/poll"],
    ["sources"],
    ["stacks"],
    ["waits"],
    ["target"],
    ["output"],
    ["cpython"],
    ["unwind"],
    ["base"],
]
DEPTH = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def violations(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*.[ch]")):
        folder = os.path.relpath(path.parent, root)
        if folder not in DEPTH:
            yield f"{path}: give the folder {folder} its place in LAYERS of scripts/check_includes.py"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            # System headers and generated ones are in neither place.
            header = next((place / match[1] for place in (path.parent, root) if (place / match[1]).is_file()), path)
            included = os.path.relpath(header.parent, root)
            if included != folder and DEPTH.get(included, -1) <= DEPTH[folder]:
                yield f"{path}:{number}: {folder} may not include {match[1]}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1] if len(sys.argv) > 1 else "native"))) or None)
