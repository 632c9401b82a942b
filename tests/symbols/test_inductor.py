import os

from perflat.symbols.inductor import InductorKernels
from tests.synthetic import Synthetic

CALLER = """
cpp_fused_add_0 = async_compile.cpp_pybinding(['const float*', 'float*'], r'''
extern "C" void kernel(const float* in, float* out) { *out = *in + 1; }
''')

cpp_fused_mul_1 = async_compile.cpp_pybinding(['const float*', 'float*'], r'''
extern "C" void kernel(const float* in, float* out) { *out = *in * 2; }
''')
"""


def test_a_kernel_takes_the_name_that_its_source_has_in_the_calling_python(tmp_path):
    caller, library = tmp_path / f"c{'a' * 51}.py", tmp_path / f"c{'b' * 51}.main.so"
    caller.write_text(CALLER)
    library.with_suffix(".cpp").write_text(CALLER.split("'''")[3] + "// The binding follows.\n")
    run = Synthetic(1)
    run.stack([f"{caller}|call"])
    kernels, names = InductorKernels(run.recording()), ["kernel", "kernel._omp_fn.0", "kernel_py"]
    assert kernels.renamed(os.fsencode(library), names) == ["cpp_fused_mul_1", "cpp_fused_mul_1._omp_fn.0", "kernel_py"]
    assert kernels.renamed(b"/lib/libother.so", names) == names
