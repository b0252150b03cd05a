"""The flows' parameters, as the run form and Prefect's API send them."""

import inspect

import pytest

from kgeflow import InputError
from kgeflow.flows.pipeline import pipeline
from kgeflow.flows.search import search
from kgeflow.settings.recipes import all_recipes

DEMO = {"source": "demo"}


@pytest.mark.parametrize("flow", [pipeline, search])
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "The source is empty"),
        ({"source": " \n"}, "The source is empty"),
        ({"source": None}, "The source is empty"),
        ({"source": 7}, "source cannot be 7"),
        (DEMO | {"nmae": "x"}, "Did you mean 'name'"),
        (DEMO | {"train.epochs": 3}, "Give it inside settings"),
        (DEMO | {"columns": "1,2,3"}, "Give it inside ingestion"),
        (DEMO | {"name": "a/b"}, "cannot be called 'a/b'"),
        (DEMO | {"recipe": "best-fb15"}, "Did you mean 'best-fb15k'"),
        (DEMO | {"settings": {"model": {"dim": 7}}}, "model.dim cannot be 7"),
        (DEMO | {"settings": "model.dim=8"}, "settings cannot be"),
        (DEMO | {"ingestion": {"cls": 3}}, "Unknown option 'cls'"),
        (DEMO | {"ingestion": {"held_out": 3}}, "^ingestion.held_out cannot be 3"),
    ],
)
def test_a_mistake_gets_a_short_message_without_flags(flow, parameters, message):
    with pytest.raises(InputError, match=message) as raised:
        flow.validate_parameters(parameters)
    assert (len(str(raised.value)) < 200, "--" in str(raised.value)) == (True, False)


@pytest.mark.parametrize(("flow", "key"), [(pipeline, "shards"), (search, "trials")])
def test_a_count_starts_at_one(flow, key):
    with pytest.raises(InputError, match=f"{key} cannot be 0"):
        flow.validate_parameters(DEMO | {key: 0})


def test_pasted_text_is_what_was_meant(tmp_path):
    pasted = {
        "source": ' "demo"\r\n',
        "name": "",
        "settings": {"model": {"name": "RotatE\n"}},
        "ingestion": {"delimiter": "\t", "entities": "names.csv\n", "columns": ""},
    }
    checked = pipeline.validate_parameters(pasted)
    options = checked.pop("ingestion").model_dump(exclude_defaults=True)
    assert checked == DEMO | {"settings": {"model": {"name": "RotatE"}}}
    assert options == {"delimiter": "\t", "entities": "names.csv"}
    (odd := tmp_path / "graph ").touch()
    assert pipeline.validate_parameters({"source": str(odd)})["source"] == str(odd)


@pytest.mark.parametrize("flow", [pipeline, search])
def test_the_form_lists_the_recipes_and_prefects_own_errors_stay_short(flow):
    choices, _ = flow.parameters.properties["recipe"]["anyOf"]
    assert choices["enum"] == sorted(all_recipes())
    assert len(str(inspect.signature(flow.fn))) < 1500
