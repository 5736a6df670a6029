import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support import (
    ROOT,
    make_noisy_speech,
    make_pink_noise,
    open_browser_page,
    require_executable,
    require_node_modules,
    write_audio,
)

import hushwave
from hushwave.export.waveform import export_waveform

EXAMPLE = ROOT / "examples" / "web"
RATE = 48_000

pytestmark = [pytest.mark.slow, require_executable("chromium"), require_node_modules(EXAMPLE)]

RENDER_OFFLINE = """async ([samples, url]) => {
  const { createDenoiserNode, loadModel } = await import("./denoiser.js");
  const model = await loadModel(url);
  const context = new OfflineAudioContext(1, samples.length, model.metadata.sample_rate);
  const denoiser = await createDenoiserNode(context, model);
  const buffer = context.createBuffer(1, samples.length, context.sampleRate);
  buffer.copyToChannel(Float32Array.from(JSON.parse(samples.json)), 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(denoiser).connect(context.destination);
  source.start();
  denoiser.parameters.get("wetGain").setValueAtTime(0, 1);
  const output = (await context.startRendering()).getChannelData(0);
  return [JSON.stringify([...output]), denoiser.latencySamples];
}"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The example's page, served from a temporary copy, with a noise file as the microphone."""
    root = tmp_path_factory.mktemp("web")
    for path in EXAMPLE.iterdir():
        if path.suffix != ".onnx":
            (root / path.name).symlink_to(path)
    export_waveform("stream", root / "stream.waveform.onnx", RATE)
    export_waveform("stream", root / "44100.onnx", 44_100)
    microphone = write_audio(root / "microphone.wav", 0.05 * make_pink_noise(5 * RATE, RATE), RATE)
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with open_browser_page(*flags) as page:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            yield page
        server.shutdown()


def wait_for_levels(page, condition):
    page.wait_for_function(
        f"""() => {{
          const [input, output] = [...document.querySelectorAll("meter")].map(meter => meter.value);
          return {condition};
        }}"""
    )


def test_switch_controls_the_suppression_of_microphone_noise(page):
    page.get_by_text("Start microphone").click()
    page.wait_for_function("() => !document.getElementById('start').disabled")
    assert page.get_by_role("status").inner_text().startswith("Running")
    wait_for_levels(page, "Math.abs(input + 26) < 2 && output < input - 20")
    page.get_by_role("switch").uncheck()
    wait_for_levels(page, "Math.abs(input + 26) < 2 && Math.abs(output - input) < 0.01")
    page.get_by_role("switch").check()
    wait_for_levels(page, "Math.abs(input + 26) < 2 && output < input - 20")
    page.get_by_text("Stop microphone").click()
    wait_for_levels(page, "input === -80 && output === -80")


def test_worklet_matches_runtime_and_bypass_keeps_the_latency(page):
    rate = 44_100  # The hop of 704 samples is not a multiple of the render quantum.
    audio = make_noisy_speech(rate, 1.25)
    samples = {"length": len(audio), "json": json.dumps(audio.tolist())}
    output_json, latency = page.evaluate(RENDER_OFFLINE, [samples, "44100.onnx"])
    output = np.array(json.loads(output_json))
    expected = hushwave.Enhancer("stream").enhance(audio, rate)
    assert np.abs(expected[: rate - latency]).max() > 0.01
    np.testing.assert_allclose(output[latency:rate], expected[: rate - latency], rtol=0, atol=1e-5)
    np.testing.assert_array_equal(output[rate:], audio[rate - latency : -latency])


def test_missing_model_is_reported(page):
    page.route("**/stream.waveform.onnx", lambda route: route.fulfill(status=404), times=1)
    page.reload()
    page.get_by_text("Start microphone").click()
    page.get_by_text("hushwave export stream --waveform").wait_for()
    assert page.get_by_text("Start microphone").is_enabled()
