import re
from dataclasses import asdict, replace

import pytest
from support import ROOT

from hushwave import HushwaveError
from hushwave.training.recipe import list_bundled_recipes, load_recipe


@pytest.mark.parametrize("name", list_bundled_recipes())
def test_resolved_recipe_round_trips_through_toml(tmp_path, name):
    (tmp_path / "a.toml").write_text(load_recipe(name).to_toml())
    assert load_recipe(tmp_path / "a.toml") == load_recipe(name)


def test_recipe_file_overrides_its_base(tmp_path):
    text = '\ufeffextends = "stream"\r\n[run]\r\nminutes = 5\r\n[data]\r\nspeech = "voices"\r\n'
    (tmp_path / "a.toml").write_bytes(text.encode())
    recipe = load_recipe(tmp_path / "a.toml")
    assert (recipe.run.minutes, recipe.run.batch, recipe.data.speech) == (
        5,
        6,
        (str(tmp_path / "voices"),),
    )
    assert load_recipe(tmp_path / "a.toml", {"run": {"steps": 7}}).run.minutes == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[optimisation]\nlearning_rat = 1",
            "optimisation.learning_rat; the nearest valid one is learning_rate",
        ),
        ("[optimization]\nhold = 1", "optimization; the nearest valid one is optimisation"),
        ("steps = 5", r"steps; it belongs under \[run\]"),
        ("[model]\nwidht = 5", "model.widht; the nearest valid one is width"),
        ('[optimisation]\noptimizer = "adam"', "cannot be 'adam'; the nearest valid one is adamw"),
        ('architecture = "qc-gan"', "nearest valid one is qcgan"),
        ('[run]\nsteps = "many"', "run.steps is 'many'; expected a valid integer"),
        ("[run]\nbatch = 0", "run.batch is 0; expected greater than or equal to 1"),
        ("[run]\nbatch = 1.5", "run.batch is 1.5; expected a valid integer"),
        ("[mixing]\np_room = 12", "mixing.p_room is 12; expected less than or equal to 1"),
        ("[mixing]\nsnr_range_db = [1]", "mixing.snr_range_db is incomplete"),
        ("[mixing]\nsnr_range_db = [9, 1]", "low, then high"),
        ("[optimisation]\nbetas = [0.9, 1.5]", "optimisation.betas is 1.5; expected less than 1"),
        ("[loss]\nmagnitude = 0\ncomplex = 0\nsnr = 0\npesq = 0\nenvelope = 0", "at least one"),
        ("format = 2", "recipe format 2"),
        ("[run", "not valid TOML"),
    ],
)
def test_invalid_recipe_error_names_the_key(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(f'extends = "stream"\n{text}')
    with pytest.raises(HushwaveError, match=message):
        load_recipe(tmp_path / "a.toml")


def test_empty_data_path_names_no_directory(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "stream"\n[data]\nrooms = ""\nnoise = ["", "."]')
    data = load_recipe(tmp_path / "a.toml").data
    assert (data.rooms, data.noise) == ((), (str(tmp_path),))


def test_load_recipe_rejects_unknown_name_and_cycle(tmp_path):
    with pytest.raises(HushwaveError, match="nearest valid one is qcgan-tiny"):
        load_recipe("qcgan_tiny")
    (tmp_path / "a.toml").write_text('extends = "a.toml"')
    with pytest.raises(HushwaveError, match="extends itself"):
        load_recipe(tmp_path / "a.toml")


def test_paper_schedule_halves_every_30_of_100_epochs():
    config = load_recipe("qcgan-tiny").optimisation
    assert [config.compute_lr_factor(9, epoch / 100) for epoch in (0, 29, 31, 61, 99)] == [
        1,
        1,
        0.5,
        0.25,
        0.125,
    ]


def test_whole_float_is_a_valid_integer():
    steps = load_recipe("stream", {"run": {"steps": 1e4}}).run.steps
    assert (steps, type(steps)) == (10_000, int)


def test_resumed_run_keeps_settings_that_its_bundled_recipe_no_longer_has():
    stored = load_recipe("stream", {"loss": {"snr": 0.5}, "run": {"steps": 5}})

    resumed = load_recipe("stream", {"run": {"seed": 3}}, stored)

    assert (resumed.loss.snr, resumed.run.seed) == (0.5, 3)
    assert resumed.run.steps == load_recipe("stream").run.steps
    assert load_recipe("stream", resumed=replace(stored, base="studio")) == load_recipe("stream")


def test_docs_have_a_row_for_every_recipe_key():
    documented = set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/recipes.md").read_text(), re.M))
    for name in ("stream", "studio", "qcgan-tiny", "dphnet"):
        tables = [table for table in asdict(load_recipe(name)).values() if isinstance(table, dict)]
        assert {key for table in tables for key in table} - documented == set()
