import signal
import sys
from types import SimpleNamespace

import hypothesis
import pytest
from support import FAST_MODELS, load_speech, make_pink_noise, write_audio

import hushwave
from hushwave import cli

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUSHWAVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def enhancer():
    return hushwave.Enhancer("stream")


@pytest.fixture(scope="session", params=FAST_MODELS)
def any_enhancer(request):
    return hushwave.Enhancer(request.param)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the CLI in this process, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["hushwave", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_info.value.code or 0, out=out, err=err)

    yield run_command
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Four speakers and three noises, with a silent, a tiny and an unreadable file among them."""
    root = tmp_path_factory.mktemp("corpus")
    for speaker in range(4):
        for index in range(2):
            write_audio(
                root / f"speech/s{speaker}/{index}.wav",
                load_speech(16_000 + 500 * speaker)[20_000 * index + 8_000 :][:48_000],
            )
    write_audio(root / "speech/s0/silent.wav", 0 * load_speech(seconds=3))
    write_audio(root / "speech/s1/tiny.wav", load_speech()[16_000:16_100])
    (root / "speech/s2/broken.wav").write_text("not audio")
    for seed in range(3):
        write_audio(
            root / f"noise/kind{seed % 2}/{seed}.flac", 0.1 * make_pink_noise(40_000, seed=seed)
        )
    return root
