import re

import pytest

from perflat.symbols.demangle import MAX_NAME_CHARACTERS, short_name
from tests.symbols.recordings import build, output

CXX = """
#include <functional>
#include <map>
#include <string>
namespace net {
template <class T, int N> struct Layer {
    std::map<T, std::pair<int, T>> forward(const T &, void (*)(int)) const && { return {}; }
    bool operator<(const Layer &) const { return true; }
    template <class U> int operator<<(U) { return 1; }
    int operator()(int) { return 2; }
    Layer *operator->() { return this; }
    operator bool() const { return true; }
    static void *operator new(unsigned long) noexcept { return nullptr; }
    ~Layer() {}
};
namespace { int unseen(int x) { return x; } }
std::string label() { return ""; }
template <class T> auto twice(T x) -> decltype(x < x ? x : x + x) { return x; }
int train(int x) {
    std::function<int(int)> step = [x](int y) { return unseen(x + y); };
    return step(twice(x)) + (Layer<int, 3>() << 1.0);
}
template struct Layer<int, 3>;
}
"""


def test_cxx_names_lose_their_arguments_and_keep_their_identity(tmp_path):
    path = build(tmp_path / "demo.o", CXX, "-c", compiler="c++", language="c++")
    symbols = re.findall(r" [TtW] (_Z\S+)", output("nm", path))
    names = {short_name(symbol.encode()) for symbol in symbols}
    members = [
        "forward",
        "operator<",
        "operator<<",
        "operator()",
        "operator->",
        "operator bool",
        "operator new",
        "~Layer",
    ]
    assert {name for name in names if name.startswith("net::")} >= {
        *(f"net::Layer::{member}" for member in members),
        *("net::unseen", "net::label", "net::twice", "net::train", "net::train::{lambda}"),
    }
    assert "std::_Function_handler::_M_invoke [net::train]" in names

    for symbol, full_name in zip(symbols, output("c++filt", *symbols).splitlines(), strict=True):
        words = re.findall(r"\w+", short_name(symbol.encode()).partition(" [")[0])
        assert words and re.search(".*".join(words), full_name), full_name


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("dgemm_kernel_HASWELL", "dgemm_kernel_HASWELL"),
        ("parse.part.0.constprop.1", "parse"),
        ("_Z5solvei.cold", "solve"),
        ("_Z5solvei._omp_fn.0", "solve"),
        ("main._omp_fn.0", "main._omp_fn.0"),
        ("_ZdlPv@plt", "operator delete@plt"),
        ("_ZThn8_N3net4Conv3runEv", "net::Conv::run"),
        ("_ZN3net4castIiEEXbroken", "net::cast"),
        ("_Zebra", "_Zebra"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_ZN3app4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE.llvm.12", "app::main::{closure}"),
        (
            "_ZN66_$LT$alloc..vec..Vec$LT$T$GT$$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE",
            "alloc::vec::Vec::drop",
        ),
        ("_ZN4core3num20_$LT$impl$u20$u8$GT$3pow17h0123456789abcdefE", "core::num::u8::pow"),
        ("_RINvNtCs1234_3app4math3sumdEB4_", "app::math::sum"),
        ("_RNCNvCs1234_3app4main0B3_", "app::main::{closure}"),
        ("функция", "функция"),
    ],
)
def test_short_names(symbol, name):
    assert short_name(symbol.encode()) == name


def test_symbols_that_expand_without_bound_are_not_demangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    doubling = "_Z1f1aIiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    for symbol in (
        doubling,
        "_Z1f" + "P" * 8000 + "i",
        "_Z1f" + "1aI" * 1500 + "i" + "E" * 1500,
        "x" * 60_000,
    ):
        assert 0 < len(short_name(symbol.encode())) <= MAX_NAME_CHARACTERS
