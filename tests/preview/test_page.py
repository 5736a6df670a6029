import base64
import io
import json
import re
import shlex

import numpy as np
import onnx
import pytest
import soundfile
from support import (
    make_noisy_speech,
    measure_snr_db,
    open_browser_page,
    require_executable,
    run_ffmpeg,
    write_audio,
)

import hushwave
from hushwave.preview.page import render_page
from hushwave.runtime.framing import Framing
from hushwave.runtime.model_file import ModelMetadata

RATE = 16_000
FILE_NAME = '<!--<script><i>Al\'s "take" & $name $(echo 1) é.wav'

# The page plays into an OfflineAudioContext, which stops at given times for the test's clicks.
RECORD_OUTPUT = """
window.AudioContext = function ({ sampleRate }) {
  window.recorder = new OfflineAudioContext(1, 2 * sampleRate, sampleRate);
  recorder.resume = () => {};
  return recorder;
};
window.renderOutput = async switches => {
  for (const [time, signal] of switches) {
    recorder.suspend(time).then(() => {
      document.querySelector(`[value=${signal}]`).click();
      OfflineAudioContext.prototype.resume.call(recorder);
    });
  }
  return JSON.stringify([...(await recorder.startRendering()).getChannelData(0)]);
};
"""
START_DELAY_SAMPLES = round(0.03 * RATE)
FADE_SAMPLES = round(0.06 * RATE)


def read_tracks(page_html):
    """Return the embedded tracks as (tracks, channels, samples), at their true level."""
    data = json.loads(re.search(r'application/json">(.*?)</script>', page_html)[1])
    files = (io.BytesIO(base64.b64decode(track)) for track in data["tracks"])
    return data["scale"] * np.stack([soundfile.read(file, always_2d=True)[0].T for file in files])


@pytest.mark.parametrize(("channels", "gain"), [(1, 1e-4), (2, 4.0), (6, 1.0)])
def test_tracks_are_the_excerpt_of_the_whole_result(tmp_path, channels, gain):
    audio = gain * np.stack([make_noisy_speech(44_100, 2, seed) for seed in range(channels)])
    path = write_audio(tmp_path / "a.wav", audio, 44_100, subtype="FLOAT")
    tracks = read_tracks(render_page(path, model="stream", start_s=0.5, seconds=1))
    expected = np.stack([audio, hushwave.enhance(audio, 44_100, model="stream")])
    expected = expected[..., 22_050:66_150]
    if channels > 2:
        expected = expected.mean(1, keepdims=True)
    # One 16-bit step, relative to the peak.
    np.testing.assert_allclose(tracks, expected, rtol=0, atol=np.abs(expected).max() * 2**-14)


def test_excerpt_of_a_video_starts_at_the_given_time(command, tmp_path):
    audio = make_noisy_speech(8_000, 7)
    write_audio(tmp_path / "a.wav", audio, 8_000, subtype="FLOAT")
    video = ["-f", "lavfi", "-i", "testsrc=s=32x32:r=1:d=7"]
    run_ffmpeg(*video, "-i", tmp_path / "a.wav", "-c:v", "ffv1", "-c:a", "copy", tmp_path / "a.mkv")
    assert command("preview", "a.mkv", "-m", "stream", "--start", "0:05.5").status == 0
    original = read_tracks((tmp_path / "a.preview.html").read_text())[0, 0]
    assert measure_snr_db(audio[44_000:], original) > 70


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """An input's path and samples, and the URL of its page, with the gain 0.6 - 0.4 × dereverb."""
    directory, audio = tmp_path_factory.mktemp("preview"), make_noisy_speech(RATE, 2.5)
    path = write_audio(directory / FILE_NAME, audio, RATE, subtype="FLOAT")
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        model (float[frames, 2, 257] spectrum, float[1, 1] dereverb)
            => (float[frames, 2, 257] clean, float[1, 1] next_dereverb)
        <float offset = {0.6}, float slope = {0.4}> {
            reduction = Mul(dereverb, slope)
            gain = Sub(offset, reduction)
            clean = Mul(spectrum, gain)
            next_dereverb = Identity(dereverb)
        }""")
    framing = Framing(512, 256, "sqrt-hann", 257, segment_frames=64, overlap_frames=8)
    onnx.helper.set_model_props(model, ModelMetadata("gain", {}, framing).to_metadata())
    model_path, page_path = str(directory / "model.onnx"), directory / "page.html"
    onnx.save(model, model_path)
    page_path.write_text(render_page(path, model=model_path, start_s=0, seconds=20), "utf-8")
    return path, audio, page_path.as_uri()


@pytest.fixture(scope="module")
def browser_page():
    options = {"viewport": {"width": 360, "height": 740}, "permissions": ["clipboard-read"]}
    with open_browser_page(**options) as page:
        page.context.grant_permissions(["clipboard-write"])
        page.add_init_script(RECORD_OUTPUT)
        yield page


def load_page(page, url):
    page.goto(url)
    page.wait_for_selector("#play:enabled")


def render_output(page, switches=()):
    output = json.loads(page.evaluate("switches => renderOutput(switches)", list(switches)))
    return np.array(output[START_DELAY_SAMPLES:])


@pytest.mark.slow
@require_executable("chromium")
def test_playback_matches_the_shown_command_and_switches_without_a_gap(
    browser_page, recording, command, tmp_path
):
    page, (path, original, url) = browser_page, recording
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    load_page(page, url)
    assert page.inner_text("h1") == FILE_NAME
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    thumbnails = "[...document.querySelectorAll('.signals canvas')].map(each => each.toDataURL())"
    initial_images = page.evaluate(thumbnails)
    page.get_by_label("Noise reduction").fill("15")
    page.get_by_label("Reverb removal").fill("70")
    assert list(map(str.__eq__, page.evaluate(thumbnails), initial_images)) == [True, False, False]

    page.click("#copy")
    page.get_by_text("Copied").wait_for()
    arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert arguments[:3] == ["hushwave", "enhance", str(path)]
    assert arguments[5:] == ["--max-attenuation", "15", "--dereverb", "0.7"]
    assert command(*arguments[1:], "-o", "enhanced.wav").status == 0
    enhanced = soundfile.read(tmp_path / "enhanced.wav")[0]

    page.click("#play")
    output = render_output(page, [(1.2, "original"), (1.6, "removed")])
    first, second = (round(time * RATE) - START_DELAY_SAMPLES for time in (1.2, 1.6))
    for signal, start, end in [
        (enhanced, 0, first),
        (original, first, second),
        (original - enhanced, second, len(output)),
    ]:
        section = slice(start + FADE_SAMPLES, end)
        assert measure_snr_db(signal[section], output[section]) > 60  # 16-bit rounding.
    # During a switch, each sample lies between the two signals: there is no gap and no click.
    fade = slice(first, first + FADE_SAMPLES)
    assert np.all(abs(output[fade] - original[fade]) < abs(enhanced - original)[fade] + 1e-4)
    assert request_urls == [url]


@pytest.mark.slow
@require_executable("chromium")
def test_keyboard_seeks_and_a_drag_loops(browser_page, recording):
    page, (_, original, url) = browser_page, recording
    load_page(page, url)
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#time") == "0:02.0 / 0:02.5"
    box = page.locator("#plot").bounding_box()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 100)
    page.mouse.up()
    page.keyboard.press("1")
    page.keyboard.press("Space")
    output = render_output(page)
    expected = np.resize(original[len(original) // 2 : len(original) * 3 // 4], len(output))
    assert measure_snr_db(expected[FADE_SAMPLES:], output[FADE_SAMPLES:]) > 70
    page.get_by_text("Clear loop").click()
    assert page.locator("#loop-region").is_hidden()


@pytest.mark.slow
@require_executable("chromium")
def test_spectrogram_shows_a_tone_at_its_time_and_frequency(browser_page, tmp_path):
    audio = np.zeros(48_000, np.float32)
    audio[24_000:] = 0.1 * np.sin(2 * np.pi * 16_000 / 48_000 * np.arange(24_000))
    path = write_audio(tmp_path / "tone.wav", audio, 48_000)
    page_path = tmp_path / "tone.html"
    page_path.write_text(render_page(path, model="stream", start_s=0, seconds=1), "utf-8")
    load_page(browser_page, page_path.as_uri())
    assert browser_page.get_by_label("Reverb removal").is_disabled()
    browser_page.keyboard.press("1")
    silent_column, tone_column = browser_page.evaluate(
        """[250, 750].map(x => [...spectrogram.getContext("2d").getImageData(x, 0, 1, 256).data]
             .filter((_, index) => index % 4 === 1))"""
    )
    assert len(set(silent_column)) == 1
    plot = browser_page.locator("#plot").bounding_box()
    label = browser_page.get_by_text("16 kHz", exact=True).bounding_box()
    label_row = 256 * (label["y"] + label["height"] / 2 - plot["y"]) / plot["height"]
    assert np.argmax(tone_column) == pytest.approx(label_row, abs=2)
