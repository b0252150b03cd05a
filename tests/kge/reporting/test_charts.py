import re
from xml.etree import ElementTree

import matplotlib
from hypothesis import given, settings
from hypothesis import strategies as st

from kgeflow.reporting.charts import draw_curve

SVG = "{http://www.w3.org/2000/svg}"


@settings(max_examples=20)
@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=5))
def test_a_curve_stays_inside_its_axes(values):
    svg = ElementTree.fromstring(draw_curve("loss", "Loss", range(len(values)), values))
    axes = {key: float(value) for key, value in svg.find(f".//{SVG}clipPath/*").items()}
    dots = svg.findall(f".//*[@id='loss-line']//{SVG}use")
    assert len(dots) == len(values)
    for dot in dots:
        assert axes["x"] <= float(dot.get("x")) <= axes["x"] + axes["width"]
        assert axes["y"] <= float(dot.get("y")) <= axes["y"] + axes["height"]
    assert 2 <= len(svg.findall(f".//{SVG}text[@text-anchor='end']")) <= 8


def test_a_chart_is_the_same_every_time_and_its_ids_are_its_own():
    settings_before = dict(matplotlib.rcParams.find_all("svg|font|text"))
    charts = [draw_curve("loss", "Loss", [1000, 2000], [0.5, 0.25]) for _ in range(2)]
    assert charts[0] == charts[1]
    assert ">2,000</text>" in charts[0]
    assert all(name.startswith("loss") for name in re.findall(r' id="(.*?)"', charts[0]))
    assert dict(matplotlib.rcParams.find_all("svg|font|text")) == settings_before


def test_a_program_that_typesets_its_own_plots_with_tex_gets_the_same_curve():
    expected = draw_curve("loss", "Loss", [1, 2], [3, 4])
    with matplotlib.rc_context({"text.usetex": True}):
        assert draw_curve("loss", "Loss", [1, 2], [3, 4]) == expected
