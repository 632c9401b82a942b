"""Themes and colours."""

import itertools
import re

import numpy as np
import pytest

from perflat.analysis.core.profile import Kind
from tests.report.page.looking import colour_of, expect, pixel, press_button

pytestmark = pytest.mark.heavy

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
KINDS = [kind.name.lower() for kind in Kind]
SEEN_TOGETHER = [KINDS, ["useful", "spin", "runnable", "gil", "gpu", "idle"], ["faster", "same", "slower"]]


def linear(rgb):
    shares = np.array(rgb) / 255
    return np.where(shares > 0.04045, ((shares + 0.055) / 1.055) ** 2.4, shares / 12.92)


def cielab(rgb, vision):
    x, y, z = np.cbrt(TO_XYZ @ np.clip(vision @ linear(rgb), 0, 1) / TO_XYZ.sum(axis=1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def contrast(*colours):
    darker, lighter = sorted(TO_XYZ[1] @ linear(rgb) + 0.05 for rgb in colours)
    return lighter / darker


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_stay_apart_for_colour_blind_readers_and_text_is_legible(tab, open_page, scene_html, scheme):
    tab.emulate_media(color_scheme=scheme)
    page = open_page(scene_html, "search=dgemm")
    assert (sum(colour_of(page, "page")) < sum(colour_of(page, "text"))) == (scheme == "dark")
    for names in SEEN_TOGETHER:
        colours = {name: colour_of(page, name) for name in names}
        for (first, second), (title, vision) in itertools.product(itertools.combinations(names, 2), VISIONS.items()):
            distance = np.linalg.norm(cielab(colours[first], vision) - cielab(colours[second], vision))
            assert distance > 15, (first, second, title)  # About 2 is just noticeable.
    pairs = [("ink", fill) for fill in (*KINDS, "region", "layer", "operator", "request", "faster", "same", "slower")]
    pairs += itertools.product(["text", "muted", "accent"], ["page", "card"])
    for pair in pairs:
        assert contrast(*(colour_of(page, name) for name in pair)) >= 4.5, pair  # WCAG's level AA.
    dimmed = page.locator(".box.dimmed", has_text="main")
    styles = (dimmed.evaluate(f"box => getComputedStyle(box).{name}") for name in ("color", "background", "opacity"))
    ink, fill, opacity = ([float(number) for number in re.findall(r"[\d.]+", style)[:3]] for style in styles)
    assert (contrast(ink, fill) >= 4.5, opacity) == (True, [1]), "a search leaves the callers readable"


def test_the_theme_can_be_switched_and_the_timeline_follows(page):
    page.emulate_media(color_scheme="light")
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
    light = colour_of(page, "useful")
    press_button(page, "Use dark theme")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    assert pixel(page.locator(".lane canvas").last, 0.5, 0.5) == colour_of(page, "useful") != light
