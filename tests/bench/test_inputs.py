import numpy as np
import pytest

from perflat.bench.params import layer_shapes, parse_ranges, parse_shapes
from perflat.bench.worker import TargetError
from perflat.bench.worker.inputs import Input, choose_shapes, draw_inputs

INPUTS = [
    Input("ids", ["batch", "tokens"], np.int64),
    Input("attention_mask", ["batch", "tokens"], np.int64),
    Input("image:0", [None, 8, 8], np.uint8),
    Input("scale", [3], np.float16),
]


def job(*shapes, params=None, ranges=None, seed=0):
    fields = {"params": params or {}, "used_params": [], "ranges": parse_ranges(ranges), "seed": seed}
    return {"shapes": parse_shapes(shapes), **fields}


@pytest.mark.parametrize(
    "given",
    [
        job("2x16"),
        job("ids=2,16"),
        job("batch=2", "tokens=16"),
        job(params={"batch": 2, "tokens": 16}),
        job(*layer_shapes("ids,attention_mask", "2,16:2,16")),
    ],
)
def test_each_way_of_giving_a_shape_reaches_the_inputs_that_share_it(given):
    shapes, notes = choose_shapes(INPUTS, given)
    assert shapes == {"ids": [2, 16], "attention_mask": [2, 16], "image:0": [1, 8, 8], "scale": [3]}
    assert notes == ["These dynamic dimensions were set to 1: axis 0 of image:0. Choose their sizes with --shape."]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (job("idz=1x2"), r"no input or dimension idz. Its inputs are: ids \[batch, tokens\]"),
        (job("1x2x3x4"), "No input has the 4 dimensions"),
        (job(params={"tokens": "many"}), "one whole number"),
        (job("100000x100000"), "elements"),
    ],
)
def test_a_shape_that_cannot_be_used_is_refused(given, cause):
    with pytest.raises(TargetError, match=cause):
        choose_shapes(INPUTS, given)


def test_inputs_are_seeded_and_of_the_declared_types():
    def draw(**options):
        given = job("2x64", **options)
        return draw_inputs(INPUTS, choose_shapes(INPUTS, given)[0], given)

    arrays = draw()
    assert [array.dtype for array in arrays.values()] == [item.dtype for item in INPUTS]
    assert all(np.array_equal(array, draw()[name]) for name, array in arrays.items())
    assert not np.array_equal(arrays["ids"], draw(seed=1)["ids"])
    assert (set(arrays["ids"].flat), set(arrays["attention_mask"].flat)) == ({0, 1}, {1})
    assert arrays["image:0"].max() > 200
    ranged = draw(ranges="image:0,3,4:ids,7,7")
    assert (set(ranged["image:0"].flat), set(ranged["ids"].flat)) == ({3, 4}, {7})
