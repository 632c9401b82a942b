"""Puts the data, the scripts and the styles into one HTML file that needs nothing else."""

import base64
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

from perflat.report.page.packing import pack

MAX_PAGE_BYTES = 9_500_000
_STATIC = Path(__file__).with_name("static")
_VENDOR = Path(__file__).with_name("vendor")
_LIBRARIES = {"preact": "preact.js", "preact/hooks": "preact-hooks.js", "htm": "htm.js", "uplot": "uplot.js"}
_ATTEMPTS = 12


def _data_url(script: Path) -> str:
    return "data:text/javascript;base64," + base64.b64encode(script.read_bytes()).decode()


def _render(data: dict[str, Any]) -> bytes:
    # An import map of data URLs lets plain modules import each other with no bundler.
    modules = {name: _data_url(_VENDOR / file) for name, file in _LIBRARIES.items()}
    modules |= {f"perflat/{path.stem}": _data_url(path) for path in sorted(_STATIC.glob("*.js"))}
    main = modules.pop("perflat/main")
    import_map = json.dumps({"imports": modules}, indent=0)
    page = Template((_STATIC / "page.html").read_text("utf-8")).substitute(
        styles="".join(path.read_text("utf-8") for path in (_VENDOR / "uplot.css", _STATIC / "page.css")),
        import_map=import_map,
        script_hash=f"'sha256-{base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()}'",
        main=main,
        data=pack(data),
        licences="\n".join(f"{path.stem}\n{path.read_text('utf-8')}" for path in sorted(_VENDOR.glob("*.LICENSE"))),
    )
    return page.encode()


def render_within_limit(data_at_detail: Callable[[float], dict[str, Any]]) -> bytes:
    """The page, with less detail while it is too large. Detail is a factor on every limit, 1 at first."""
    detail = 1.0
    for _ in range(_ATTEMPTS):
        page = _render(data_at_detail(detail))
        if len(page) <= MAX_PAGE_BYTES:
            break
        detail *= 0.6
    return page
