import csv
import hashlib
import importlib.util
import io
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    HUSHWAVE,
    load_speech,
    make_noisy_speech,
    open_browser_page,
    require_executable,
    write_audio,
)

import hushwave
from hushwave.metrics.registry import GROUPS, METRICS
from hushwave.runtime.model_file import find_model

STEMS = ["<b>a", "=1+1", "[red]$x^$"]
"""Markup for HTML, spreadsheets, Rich and Matplotlib, all of which must stay text."""
WHISPER = "openai/whisper-tiny"


@pytest.fixture
def input_options(tmp_path):
    for seed, stem in enumerate(STEMS):
        write_audio(tmp_path / f"clean/{stem}.wav", load_speech(seconds=3.5))
        write_audio(tmp_path / f"noisy/{stem}.wav", make_noisy_speech(seconds=3.5, seed=seed))
        enhanced = load_speech(44_100, 3.52) + 0.1 * make_noisy_speech(44_100, 3.52)
        write_audio(tmp_path / f"<i>theirs/{stem.upper()}.flac", np.stack([enhanced] * 2), 44_100)
    return ["--clean", "clean", "--noisy", "noisy", "--model", "stream", "--enhanced", "<i>theirs"]


def read_json(path):
    return json.loads(Path(path).read_text())


def test_evaluate_writes_consistent_tables_json_and_csv(command, input_options, tmp_path):
    write_audio(tmp_path / "clean/silent.wav", np.zeros(16_000))
    for directory in ("noisy", "<i>theirs"):
        write_audio(tmp_path / directory / "silent.wav", make_noisy_speech(seconds=1))

    result = command("evaluate", *input_options, "--json", "a.json", "--csv", "a.csv")

    assert result.status == 0
    assert "stream - noisy" in result.out
    assert re.search(r"PESQ +silent reference +1", result.out)
    scores = read_json("a.json")
    assert list(scores) == ["noisy", "stream", "<i>theirs"]
    assert list(scores["<i>theirs"]["minus"]) == ["noisy", "stream"]
    assert " ".join(scores["noisy"]["mean"]) == "pesq stoi si_sdr csig cbak covl ssnr"
    for system in scores.values():
        expected_mean = np.mean([system["files"][stem]["pesq"] for stem in STEMS])
        assert system["mean"]["pesq"] == pytest.approx(expected_mean)
        assert system["skipped"]["silent"]["stoi"] == "silent reference"
    noisy_db, stream_db, theirs_db = (system["mean"]["si_sdr"] for system in scores.values())
    assert noisy_db + 3 < stream_db < theirs_db
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert {row["file"] for row in rows} == {"<b>a", "'=1+1", "[red]$x^$", "silent"}
    assert float(rows[0]["pesq"]) == scores["noisy"]["files"]["<b>a"]["pesq"]


@pytest.mark.parametrize(
    ("modify_inputs", "expected_pattern"),
    [
        (lambda root: (root / "clean/=1+1.wav").unlink(), r"clean: no \w+ for =1\+1\.wav"),
        (lambda root: (root / "noisy/=1+1.wav").unlink(), r"noisy: no match for clean/=1\+1\.wav"),
        (
            lambda root: write_audio(root / "<i>theirs/=1+1.flac", load_speech(seconds=2)),
            r"=1\+1\.flac: the duration is 2\.00 s; expected 3\.50 s, as in clean/=1\+1\.wav",
        ),
        (
            lambda root: (root / "noisy/<b>a.wav").write_text("text"),
            r"noisy/<b>a\.wav: Format not recognised",
        ),
    ],
)
def test_evaluate_names_invalid_file(
    command, input_options, tmp_path, modify_inputs, expected_pattern
):
    modify_inputs(tmp_path)
    result = command("evaluate", *input_options, "--metrics", "si_sdr")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert re.search(expected_pattern, result.err)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_tables_print_in_legacy_encodings(command, input_options, monkeypatch, tmp_path, encoding):
    (tmp_path / "<i>theirs").rename(tmp_path / "\u964d")
    stdout = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr("sys.stdout", stdout)
    assert command("evaluate", *input_options[:-1], "\u964d", "--metrics", "si_sdr").status == 0
    assert rb"\u964d - stream" in stdout.buffer.getvalue()


@pytest.mark.parametrize("option", ["--json", "--csv", "--report"])
def test_existing_output_is_replaced_only_with_overwrite(command, tmp_path, option):
    write_audio(tmp_path / "audio/a.wav", load_speech(seconds=1))
    path = tmp_path / "output"
    path.write_text("existing")
    arguments = "evaluate", "--clean", "audio", "--noisy", "audio", "--metrics", "sdr", option, path

    result = command(*arguments)
    assert (result.status, path.read_text()) == (1, "existing")
    assert "--overwrite" in result.err

    assert command(*arguments, "--overwrite").status == 0
    assert "sdr" in path.read_text(encoding="utf-8").lower()


def test_one_path_for_two_outputs_is_rejected(command, input_options, tmp_path):
    result = command("evaluate", *input_options, "--json", "a", "--csv", tmp_path / "a")
    assert (result.status, (tmp_path / "a").exists()) == (1, False)
    assert "two outputs" in result.err


def test_device_output_needs_no_overwrite(command, input_options):
    assert command("evaluate", *input_options, "--metrics", "sdr", "--csv", os.devnull).status == 0


@pytest.mark.parametrize(
    ("argument", "baseline"),
    [("noisy", "noisy"), ("stream", "stream"), ("./<i>theirs/", "<i>theirs")],
)
def test_baseline_gives_one_difference_per_system(command, input_options, argument, baseline):
    options = "--metrics", "si_sdr", "--json", "a.json", "--baseline", argument
    result = command("evaluate", *input_options, *options)

    scores = read_json("a.json")
    baseline_scores = scores.pop(baseline)
    assert baseline_scores["minus"] == {}
    assert re.findall(r"(\S+) - (\S+)", result.out) == [(system, baseline) for system in scores]
    for system in scores.values():
        assert list(system["minus"]) == [baseline]
        expected = system["mean"]["si_sdr"] - baseline_scores["mean"]["si_sdr"]
        assert system["minus"][baseline]["mean"]["si_sdr"] == pytest.approx(expected)


def test_unknown_baseline_error_lists_the_systems(command, input_options):
    result = command("evaluate", *input_options, "--baseline", "steam")
    assert result.status == 1
    assert "baseline is steam; expected one of noisy, stream, <i>theirs" in result.err


@require_executable("sha256sum")
def test_json_and_report_record_version_and_hashes(command, input_options, tmp_path):
    options = "--metrics", "si_sdr", "--json", "a.json", "--report", "a.html"
    assert command("evaluate", *input_options, *options).status == 0

    def record_directory(name):
        names = sorted(path.name for path in (tmp_path / name).iterdir())
        listing = subprocess.check_output(["sha256sum", "--", *names], cwd=tmp_path / name)
        return {"source": name, "file_count": 3, "sha256": hashlib.sha256(listing).hexdigest()}

    model_hash = hashlib.sha256(find_model("stream").read_bytes()).hexdigest()
    data = {name: record_directory(name) for name in ("noisy", "clean")}
    systems = {
        "noisy": None,
        "stream": {"source": "stream", "file_count": 1, "sha256": model_hash},
        "<i>theirs": record_directory("<i>theirs"),
    }
    shared = {"version": hushwave.__version__, "data": data, "settings": {}}
    assert {name: system["provenance"] for name, system in read_json("a.json").items()} == {
        name: shared | {"system": record} for name, record in systems.items()
    }
    report = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert f"hushwave {hushwave.__version__}" in report
    for record in (*data.values(), systems["stream"], systems["<i>theirs"]):
        assert record["sha256"] in report


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_report_of_private_recording_is_private(command, input_options, tmp_path):
    (tmp_path / f"noisy/{STEMS[1]}.wav").chmod(0o600)
    assert command("evaluate", *input_options, "--metrics", "sdr", "--report", "a.html").status == 0
    assert (tmp_path / "a.html").stat().st_mode & 0o077 == 0


def test_help_lists_every_metric_and_group(command):
    assert {*METRICS, *GROUPS} <= set(re.findall(r"\w+", command("evaluate", "--help").out))


@pytest.mark.slow
def test_dnsmos_needs_neither_reference_nor_torch(tmp_path):
    write_audio(tmp_path / "noisy/a.wav", make_noisy_speech(seconds=3.5))
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    arguments = [*HUSHWAVE, "evaluate", "--noisy", "noisy", "-m", "stream", "--json", "a.json"]
    subprocess.run(arguments, cwd=tmp_path, check=True)
    scores = read_json(tmp_path / "a.json")
    assert scores["stream"]["mean"]["dnsmos_bak"] > scores["noisy"]["mean"]["dnsmos_bak"] + 0.5


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs the wer extra")
def test_word_error_rate_uses_transcripts_or_clean_audio(command, tmp_path):
    speech = load_speech(seconds=3.8)
    for directory, audio in {"clean": speech, "noisy": speech, "muted": 0 * speech}.items():
        write_audio(tmp_path / directory / "a.wav", audio)
    # One of the eight words is wrong: the audio says "spoken".
    (tmp_path / "a.txt").write_text("THIS sentence was written, beside a noisy fan!")
    options = ["--noisy", "noisy", "--enhanced", "muted", "--metrics", "wer", "--whisper", WHISPER]

    for index, (reference, expected) in enumerate(
        [(["--transcripts", "."], 1 / 8), (["--clean", "clean"], 0)]
    ):
        result = command("evaluate", *options, *reference, "--json", f"{index}.json")
        if "cannot be loaded" in result.err and not os.environ.get("CI"):
            pytest.skip("needs the model hub")
        scores = read_json(f"{index}.json")
        assert (scores["noisy"]["mean"]["wer"], scores["muted"]["mean"]["wer"]) == (expected, 1)
        provenance = scores["noisy"]["provenance"]
        assert provenance["settings"] == {"whisper": WHISPER, "language": "en"}
        assert reference[0].removeprefix("--") in provenance["data"]


@pytest.mark.slow
@require_executable("chromium")
def test_report_works_offline_and_switches_systems_in_place(command, input_options, tmp_path):
    assert command("evaluate", *input_options, "--report", "a.html").status == 0
    urls = []
    with open_browser_page() as page:
        page.on("request", lambda request: urls.append(request.url))
        page.goto((tmp_path / "a.html").as_uri())
        headings = page.locator("h3").all_inner_texts()
        assert {heading.split(": ")[1] for heading in headings} == set(STEMS)
        assert page.locator("b, i").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

        example = page.locator(".example").first
        example.locator(".spectrogram").click()  # Seeks to the middle of 3.5 s.
        example.locator("audio").first.evaluate(
            "player => { player.playbackRate = 0.1; return player.play(); }"
        )
        example.locator("button").nth(1).click()
        states = example.locator("audio").evaluate_all(
            "players => players.map(player => [player.paused, player.currentTime])"
        )
        paused, positions = zip(*states, strict=True)
        assert paused == (True, False, True, True)
        assert 1.7 < positions[0] <= positions[1] + 0.01
        assert example.locator("audio:visible, img:visible").count() == 2
    assert {url.split(":")[0] for url in urls} <= {"data", "file"}
