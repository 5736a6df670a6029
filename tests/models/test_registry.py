"""Architectures from other packages, with the package in examples/custom_model."""

import tomllib

import pytest
from support import ROOT, make_noisy_speech, measure_snr_db

import hushwave
from hushwave.models.registry import ARCHITECTURES, ENTRY_POINT_GROUP, get_architecture_name
from hushwave.models.serialization import load_weights
from hushwave.models.stream_net import StreamNet, StreamOptions
from hushwave.training.recipe import load_recipe

EXAMPLE = ROOT / "examples" / "custom_model"


@pytest.fixture
def install_entry_points(tmp_path, monkeypatch):
    """Return a function that writes a package's metadata as an installer would."""

    def write_metadata(entries):
        directory = tmp_path / "site" / "plugin-1.dist-info"
        directory.mkdir(parents=True)
        (directory / "METADATA").write_text("Name: plugin\nVersion: 1\n")
        lines = [f"{name} = {value}" for name, value in entries.items()]
        (directory / "entry_points.txt").write_text("\n".join([f"[{ENTRY_POINT_GROUP}]", *lines]))
        monkeypatch.syspath_prepend(directory.parent)
        monkeypatch.syspath_prepend(EXAMPLE)

    monkeypatch.setattr(ARCHITECTURES, "loaded", dict(ARCHITECTURES.loaded))
    return write_metadata


@pytest.mark.slow
def test_example_package_trains_and_exports(install_entry_points, command, corpus, tmp_path):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install_entry_points(project["entry-points"][ENTRY_POINT_GROUP])
    (tmp_path / "short.toml").write_text(
        f"extends = '{EXAMPLE / 'recipe.toml'}'\n"
        "[run]\nsteps = 2\nbatch = 2\nvalidation_examples = 1"
    )
    data = "--speech", corpus / "speech", "--noise", corpus / "noise"
    for arguments in (("train", "short.toml", *data, "--out", "run"), ("export", "run")):
        result = command(*arguments)
        assert result.status == 0, result.err
    audio = make_noisy_speech(seconds=1.5)
    expected = hushwave.enhance(audio, 16_000, model=tmp_path / "run" / "best.safetensors")

    del ARCHITECTURES.loaded["gru"]
    (tmp_path / "site" / "plugin-1.dist-info" / "entry_points.txt").unlink()
    assert measure_snr_db(expected, hushwave.enhance(audio, 16_000, model=tmp_path / "run")) > 70
    with pytest.raises(hushwave.HushwaveError, match="unknown architecture 'gru'; install"):
        load_weights(tmp_path / "run")


@pytest.mark.parametrize(
    ("value", "message"),
    [("missing_module:X", "cannot be imported"), ("gru_denoiser:GruDenoiser", "is not an Arch")],
)
def test_invalid_entry_point_affects_only_its_own_name(install_entry_points, value, message):
    install_entry_points({"gru": value, "stream": value})
    assert get_architecture_name(load_weights("stream")[0]) == "stream"
    with pytest.raises(hushwave.HushwaveError, match=f"'gru' .*{message}"):
        load_recipe(EXAMPLE / "recipe.toml")


def test_unregistered_subclass_is_not_saved_under_parent_name():
    class Subclass(StreamNet):
        pass

    with pytest.raises(hushwave.HushwaveError, match="Subclass is not registered"):
        get_architecture_name(Subclass(StreamOptions()))
