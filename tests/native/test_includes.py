"""The check of direction that `make lint` runs on native/."""

import pytest

from scripts.check_includes import violations


def check(root, source, header, spelling):
    for name, text in {header: "", source: f"#include <stdio.h>\n#include {spelling}\n"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(violations(root))


def test_an_include_of_a_lower_layer_passes(tmp_path):
    assert check(tmp_path, "stacks/a.c", "base/b.h", '"base/b.h"') == []


@pytest.mark.parametrize(
    ("source", "header", "spelling"),
    [
        ("base/a.h", "stacks/b.h", '"stacks/b.h"'),
        ("base/a.c", "stacks/b.h", '"../stacks/b.h"'),
        ("base/a.c", "stacks/b.h", "<stacks/b.h>"),
        ("sources/poll/a.c", "sources/perf/b.h", '"sources/perf/b.h"'),
    ],
)
def test_an_include_upwards_or_sideways_fails(tmp_path, source, header, spelling):
    (message,) = check(tmp_path, source, header, spelling)
    assert message.startswith(f"{tmp_path / source}:2: ")


def test_a_new_folder_must_be_given_a_layer(tmp_path):
    (message,) = check(tmp_path, "gpu/a.c", "base/b.h", '"base/b.h"')
    assert "folder gpu" in message
