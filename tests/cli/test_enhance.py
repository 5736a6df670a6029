"""`hushwave enhance` on files, directories and pipes."""

import contextlib
import io
import os
import resource
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import soundfile
from support import (
    HUSHWAVE,
    make_noisy_speech,
    measure_level_db,
    require_executable,
    run_ffmpeg,
    run_hushwave,
    write_audio,
)

import hushwave
from hushwave.cli.options import parse_time_range

ENHANCE = ["enhance", "--model", "stream"]
SLOW_MODEL = "dphnet"  # Keeps the process running on a short file.


def write_noisy_wav(path, seconds=1):
    return write_audio(path, make_noisy_speech(seconds=seconds), format="WAV")


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )


def wait_for_partial_file(directory, process, timeout=60):
    deadline = time.monotonic() + timeout
    while len(list(directory.glob(".*.part"))) != 1:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_one_line(result, *parts):
    assert result.status == 1
    assert result.err.count("\n") == 1
    assert all(part in result.err for part in parts), result.err


@pytest.mark.parametrize(
    "name",
    [
        "TAKE 1.WAV",
        "réunion: 50%.wav",
        "-dash.wav",
        "pipe:0.wav",
        "concat:a|b.wav",
        "%03d.wav",
        "[a].wav",
        "caf\udce9.wav",
    ],
)
def test_enhance_accepts_special_characters_in_filenames(command, tmp_path, name):
    write_noisy_wav(tmp_path / "a.wav").rename(tmp_path / name)
    result = command(*ENHANCE, "--", name)
    assert (result.status, result.out, result.err) == (0, "", "")
    cleaned = soundfile.read(io.BytesIO((tmp_path / f"{name[:-4]}.clean{name[-4:]}").read_bytes()))[
        0
    ]
    assert len(cleaned) == 16_000
    assert measure_level_db(cleaned[:8_000]) < measure_level_db(make_noisy_speech()[:8_000]) - 15


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "empty"), (b"some notes\n" * 99, "not an audio")],
)
def test_enhance_reports_unreadable_input_in_one_line(command, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.wav").write_bytes(content)
    assert_one_line(command(*ENHANCE, "a.wav"), "a.wav", cause)
    assert list_files(tmp_path) == ([] if content is None else ["a.wav"])


def test_enhance_mirrors_directory_continues_after_failure_and_resumes(command, tmp_path):
    for name in ("in/a.wav", "in/deep/B.WAV", "in/.hidden/c.wav"):
        write_noisy_wav(tmp_path / name)
    for name in ("in/.DS_Store", "in/._a.wav", "in/notes.txt", "in/bad.wav"):
        (tmp_path / name).write_text("not audio")
    first = command(*ENHANCE, "in", "-o", "in/out")
    assert first.status == 1
    assert first.err.splitlines()[0].startswith("hushwave: in/bad.wav: ")
    assert first.err.splitlines()[1:] == ["2 enhanced, 0 already done, 3 skipped, 1 failed"]
    assert list_files(tmp_path / "in/out") == ["a.wav", "deep/B.WAV"]

    write_noisy_wav(tmp_path / "in/bad.wav")
    (tmp_path / "in/out/a.wav").write_text("left alone")
    second = command(*ENHANCE, "in", "-o", "in/out")
    assert (second.status, second.err[:26]) == (0, "1 enhanced, 2 already done")
    assert list_files(tmp_path / "in/out") == ["a.wav", "bad.wav", "deep/B.WAV"]
    assert (tmp_path / "in/out/a.wav").read_text() == "left alone"


@pytest.mark.parametrize("second", [["."], [".", "--overwrite"], ["a.wav", "a.clean.wav"]])
def test_enhance_skips_previous_outputs(command, tmp_path, second):
    write_noisy_wav(tmp_path / "a.wav")
    assert command(*ENHANCE, ".").status == command(*ENHANCE, *second).status == 0
    assert list_files(tmp_path) == ["a.clean.wav", "a.wav"]


def test_enhance_requires_overwrite_to_replace_files(command, tmp_path):
    original = write_noisy_wav(tmp_path / "a.wav").read_bytes()
    (tmp_path / "b.wav").write_text("precious")
    (tmp_path / "link.wav").symlink_to("a.wav")
    assert_one_line(command(*ENHANCE, "a.wav", "-o", "b.wav"), "b.wav", "--overwrite")
    assert_one_line(command(*ENHANCE, "a.wav", "-o", "a.wav"), "is the input")
    assert_one_line(command(*ENHANCE, "a.wav", "-o", "link.wav"), "is the input")
    assert ((tmp_path / "a.wav").read_bytes(), (tmp_path / "b.wav").read_text()) == (
        original,
        "precious",
    )
    assert command(*ENHANCE, "a.wav", "-o", "b.wav", "--overwrite").status == 0
    assert command(*ENHANCE, "a.wav", "-o", "a.wav", "--overwrite").status == 0
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes() != original


def test_enhance_rejects_output_path_collision(command, tmp_path):
    for name in ("x/a.wav", "y/a.wav", "y/b.wav"):
        write_noisy_wav(tmp_path / name)
    result = command(*ENHANCE, "x/a.wav", "y/a.wav", "y/b.wav", "-o", "out")
    assert (result.status, result.err.count("\n")) == (1, 2)
    assert "x/a.wav and y/a.wav would both become" in result.err
    assert list_files(tmp_path / "out") == ["b.wav"]
    assert command(*ENHANCE, "x", "y", "-o", "both").status == 0
    assert list_files(tmp_path / "both") == ["x/a.wav", "y/a.wav", "y/b.wav"]


def test_output_inherits_restrictive_input_mode(command, tmp_path):
    write_noisy_wav(tmp_path / "a.wav").chmod(0o600)
    command(*ENHANCE, "a.wav")
    assert (tmp_path / "a.clean.wav").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "m4a"])
def test_write_failure_gives_one_line_and_no_output(tmp_path, suffix):
    write_noisy_wav(tmp_path / "a.wav", 20)
    result = run_hushwave(
        *ENHANCE,
        "a.wav",
        "-o",
        f"b.{suffix}",
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert result.returncode == 1
    assert result.stderr.startswith(f"hushwave: b.{suffix}: ")
    assert result.stderr.count("\n") == 1
    assert list_files(tmp_path) == ["a.wav"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_partial_output(command, tmp_path, number):
    write_noisy_wav(tmp_path / "a.wav", 60)
    arguments = [*HUSHWAVE, "enhance", "--model", SLOW_MODEL, "a.wav"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        wait_for_partial_file(tmp_path, process)
        process.send_signal(number)
        assert process.stderr.read() == b""
    assert process.returncode in (128 + number, -signal.SIGKILL)
    assert not (tmp_path / "a.clean.wav").exists()
    if number == signal.SIGKILL:
        write_noisy_wav(tmp_path / "a.wav")
        assert command(*ENHANCE, "a.wav").status == 0
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("raw", [False, True], ids=["wav", "raw"])
def test_pipe_output_starts_before_input_ends(tmp_path, raw):
    audio = (make_noisy_speech(seconds=2) * 32_768).astype(np.int16)
    header = b"" if raw else write_audio(tmp_path / "a.wav", audio).read_bytes()[:40] + b"\xff" * 4
    arguments = [*HUSHWAVE, *ENHANCE, "-", "-o", "-", *["--rate", "16000"] * raw]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        process.stdin.write(header + audio[:4_000].tobytes())
        process.stdin.flush()
        early = process.stdout.read(4_000)  # Of a quarter second in, half is out before more comes.
        assert len(early) == 4_000
        process.stdin.write(audio[4_000:].tobytes())
        process.stdin.close()
        output, errors = early + process.stdout.read(), process.stderr.read()
        watchdog.cancel()
    assert (process.returncode, errors) == (0, b"")
    samples = np.frombuffer(output if raw else output[output.index(b"data") + 8 :], np.int16)
    np.testing.assert_allclose(
        samples, hushwave.enhance(audio, 16_000, model="stream"), rtol=0, atol=1
    )


@require_executable("ffmpeg")
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "matroska"])
def test_enhance_pipes_between_ffmpeg_processes(tmp_path, suffix):
    piped = run_ffmpeg("-i", write_noisy_wav(tmp_path / "a.wav", 3), "-f", suffix, "-")
    result = run_hushwave(*ENHANCE, "-", "-o", "-", input=piped, text=False)
    assert result.returncode == 0
    decoded = subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "-", "-ar", "16000", "-f", "f32le", "-"],
        input=result.stdout,
        capture_output=True,
        check=True,
    )
    output = np.frombuffer(decoded.stdout, np.float32)
    assert 48_000 <= len(output) <= 48_000 + 3_500 * (suffix not in ("wav", "flac"))
    assert measure_level_db(output[:8_000]) < measure_level_db(make_noisy_speech()[:8_000]) - 15


def test_closed_output_pipe_exits_without_error(tmp_path):
    arguments = [*HUSHWAVE, *ENHANCE, write_noisy_wav(tmp_path / "a.wav", 30), "-o", "-"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(4) == b"RIFF"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.slow
def test_enhance_shows_progress_on_terminal(tmp_path):
    write_noisy_wav(tmp_path / "a.wav", 8)
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [*HUSHWAVE, "enhance", "--model", SLOW_MODEL, "a.wav"],
        cwd=tmp_path,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(screen, 4_096):
                shown += data
    os.close(screen)
    assert process.returncode == 0
    assert b"of audio done" in shown
    assert b"left" in shown


def test_help_and_models_list_expected_terms(command):
    assert "--max-attenuation" in command(*ENHANCE, "--help").out
    listed = command("models").out
    assert all(
        word in listed
        for word in ("stream", "parameters", "GMAC", "32 ms", "PESQ", "STOI", "SI-SDR")
    )


@require_executable("ffmpeg")
def test_directory_run_identifies_media_by_content(command, tmp_path):
    source = write_noisy_wav(tmp_path / "elsewhere/a.wav")
    (directory := tmp_path / "in").mkdir()
    (directory / "linked").symlink_to(source.parent)
    (directory / "cycle").symlink_to(directory)
    os.mkfifo(directory / "pipe.wav")
    run_ffmpeg("-i", source, "-f", "mp3", directory / "voice.dat")
    run_ffmpeg("-i", source, "-f", "flac", directory / "no-suffix")
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=16x16", "-frames:v", 1, directory / "cover.jpg")
    (directory / "index.ts").write_text("export const answer = 42;\n" * 99)
    (directory / "random.bin").write_bytes(np.random.default_rng(0).bytes(100_000))
    result = command(*ENHANCE, "in", "-o", "out")
    assert (result.status, result.err) == (0, "3 enhanced, 0 already done, 4 skipped, 0 failed\n")
    assert list_files(tmp_path / "out") == ["linked/a.wav", "no-suffix", "voice.dat"]


def test_unexpected_exception_does_not_stop_the_batch(command, tmp_path, monkeypatch):
    def fail_on_first_file(self, source, *arguments, **keywords):
        if source.name == "a.wav":
            raise KeyError("defect")
        enhance_file(self, source, *arguments, **keywords)

    enhance_file = hushwave.Enhancer.enhance_file
    monkeypatch.setattr(hushwave.Enhancer, "enhance_file", fail_on_first_file)
    for name in "abc":
        write_noisy_wav(tmp_path / f"{name}.wav")
    result = command(*ENHANCE, ".")
    assert result.status == 1
    assert result.err.splitlines() == [
        "hushwave: a.wav: internal error: KeyError('defect')",
        "2 enhanced, 0 already done, 0 skipped, 1 failed",
    ]


@pytest.mark.parametrize("name", ["-", "fifo.wav"])
def test_sigterm_stops_a_blocked_read(tmp_path, name):
    os.mkfifo(fifo := tmp_path / "fifo.wav")
    arguments = [*HUSHWAVE, *ENHANCE, name, "-o", "b.wav", "--rate", "16000"]
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(arguments, **options) as process,
        process.stdin if name == "-" else fifo.open("wb") as writer,
    ):
        writer.write(bytes(32_000))
        writer.flush()
        wait_for_partial_file(tmp_path, process)
        process.terminate()
        assert (process.wait(timeout=30), process.stderr.read()) == (128 + signal.SIGTERM, b"")
    assert list(tmp_path.iterdir()) == [fifo]


@pytest.mark.parametrize(
    "option",
    [
        *("--exclude 5-2", "--exclude 1:75-2:00", "--exclude 12", "--exclude -1-2"),
        *("--exclude 50-60", "--track 0", "--track 2", "--track one"),
        *("--loudness 16", "--loudness loud", "--dereverb 1.5"),
    ],
)
def test_invalid_option_value_is_named_in_one_line(command, tmp_path, option):
    write_noisy_wav(tmp_path / "a.wav")
    assert_one_line(command(*ENHANCE, "a.wav", *option.split()), option.split()[1])
    assert list_files(tmp_path) == ["a.wav"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0-12.5", (0, 12.5)), (" 1:05 – 90:00 ", (65, 5_400)), (".5-1:02:03.5", (0.5, 3_723.5))],
)
def test_parse_time_range(text, expected):
    assert parse_time_range(text) == expected


def test_options_reach_enhance_file(command, tmp_path):
    source = write_noisy_wav(tmp_path / "a.wav", 3)
    arguments = "--loudness -20 --exclude 0-0:01 --track 1 --residual-output r.wav --allow-loss"
    assert command(*ENHANCE, "a.wav", *arguments.split()).status == 0
    keywords = {"loudness_lufs": -20, "exclude": [(0, 1)], "residual_output": io.BytesIO()}
    hushwave.enhance_file(source, expected := io.BytesIO(), model="stream", **keywords)
    assert (tmp_path / "a.clean.wav").read_bytes() == expected.getvalue()
    assert (tmp_path / "r.wav").read_bytes() == keywords["residual_output"].getvalue()


def test_dereverb_is_refused_once_by_a_model_without_it(command, tmp_path):
    for name in "ab":
        write_noisy_wav(tmp_path / f"{name}.wav")
    assert_one_line(command(*ENHANCE, ".", "--dereverb", 1), "dereverb")
