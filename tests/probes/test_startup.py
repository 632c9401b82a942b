"""`record --ops` in programs that use no real framework: it must leave them as they are."""

import json
import subprocess
import sys

import pytest

SHOW_STATE = """
import json, sys
print(json.dumps({
    "path": sys.path[1:],
    "sitecustomize": getattr(sys.modules.get("sitecustomize"), "MARK", None),
    "frameworks": sorted({"torch", "onnxruntime", "ai_edge_litert", "numpy", "perflat"} & set(sys.modules)),
}))
"""


@pytest.fixture
def bare_python(tmp_path):
    """An environment in which perflat is not installed."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return tmp_path / "bare" / "bin" / "python"


@pytest.mark.parametrize("own", [None, "MARK = 'own'", "raise RuntimeError('own is broken')"])
def test_the_path_and_the_own_sitecustomize_are_as_without(perflat, record, bare_python, own):
    (perflat.folder / "site").mkdir()
    if own:
        (perflat.folder / "site" / "sitecustomize.py").write_text(own)
    environment = {"PYTHONPATH": str(perflat.folder / "site")}
    with_ops = record(SHOW_STATE, "--ops", "--quiet", python=bare_python, env=environment)
    plain = subprocess.run(
        [bare_python, "script.py"], cwd=perflat.folder, env=environment, capture_output=True, text=True
    )
    assert json.loads(with_ops.stdout) == json.loads(plain.stdout)
    assert json.loads(with_ops.stdout)["frameworks"] == []
    assert ("own is broken" in with_ops.stderr) == ("own is broken" in plain.stderr)


@pytest.mark.parametrize(
    ("module", "source", "cause"),
    [
        ("torch", "__version__ = '1.4.0'", "PyTorch's operators were not collected, because its version is 1.4.0"),
        (
            "torch",
            "__version__ = '99.0'",
            "PyTorch's operators were not collected, because perflat's adapter does not fit",
        ),
        (
            "onnxruntime",
            "__version__ = '99.0'",
            "ONNX Runtime's operators were not collected, because perflat's adapter does not fit",
        ),
        (
            "ai_edge_litert.interpreter",
            "class _interpreter_wrapper:\n"
            "    class InterpreterWrapper:\n"
            "        AllocateTensors = ModifyGraphWithDelegate = Invoke = lambda self: 'ran'\n"
            "def use():\n"
            "    assert _interpreter_wrapper.InterpreterWrapper().Invoke() == 'ran'\n",
            "LiteRT's operators were not collected, because this build does not show the private function",
        ),
    ],
)
def test_an_unknown_version_gets_a_warning_and_runs_on(perflat, record, bare_python, module, source, cause):
    path = perflat.folder / (module.replace(".", "/") + ".py")
    path.parent.mkdir(exist_ok=True)
    path.write_text("def use(): pass\n" + source)
    program = f"import {module} as framework; framework.use(); print(type(framework.__spec__.loader).__name__)"
    result = record(program, "--ops", python=bare_python)
    assert result.stdout == "SourceFileLoader\n"
    assert cause in " ".join(result.stderr.split())
    document = perflat.json("ops")
    assert document["rows"] == [] and any(cause in warning for warning in document["warnings"])


def test_a_missing_framework_is_still_missing(record, bare_python):
    program = """
        import importlib.util
        assert importlib.util.find_spec("torch") is None
        import torch
    """
    assert "No module named 'torch'" in record(program, "--ops", python=bare_python, check=False).stderr
