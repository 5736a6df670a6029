// Connects the microphone to the speakers through the denoiser, and updates the level meters.
import { createDenoiserNode, loadModel } from "./denoiser.js";

const getElement = id => document.getElementById(id);
const [startButton, enabledSwitch, statusLine] = ["start", "enabled", "status"].map(getElement);
let context, microphone, denoiser;

function showLevel(name, power) {
  const meter = getElement(`${name}-meter`);
  meter.value = Math.max(10 * Math.log10(power), meter.min);
  getElement(`${name}-level`).textContent = `${meter.value.toFixed(0)} dBFS`;
}

function applySwitch() {
  denoiser?.parameters
    .get("wetGain")
    .setTargetAtTime(Number(enabledSwitch.checked), context.currentTime, 0.005);
}

async function startMicrophone() {
  statusLine.textContent = "Loading the model…";
  const model = await loadModel("stream.waveform.onnx");
  context = new AudioContext({ sampleRate: model.metadata.sample_rate });
  denoiser = await createDenoiserNode(context, model);
  denoiser.onprocessorerror = event => stopMicrophone(event.message);
  denoiser.port.onmessage = ({ data }) => {
    showLevel("input", data.inputPower);
    showLevel("output", data.outputPower);
  };
  applySwitch();
  // Without the browser's own processing, the switch compares against the raw microphone.
  microphone = await navigator.mediaDevices.getUserMedia({
    audio: { noiseSuppression: false, autoGainControl: false, echoCancellation: false },
  });
  context.createMediaStreamSource(microphone).connect(denoiser).connect(context.destination);
  const latencyMs = (1000 * denoiser.latencySamples) / context.sampleRate;
  statusLine.textContent = `Running. The denoiser adds ${latencyMs.toFixed(0)} ms of latency.`;
  startButton.textContent = "Stop microphone";
}

function stopMicrophone(message) {
  microphone?.getTracks().forEach(track => track.stop());
  denoiser?.port.close();
  context?.close();
  context = microphone = denoiser = undefined;
  showLevel("input", 0);
  showLevel("output", 0);
  statusLine.textContent = message;
  startButton.textContent = "Start microphone";
}

enabledSwitch.onchange = applySwitch;
startButton.onclick = async () => {
  if (context) return stopMicrophone("Stopped.");
  startButton.disabled = true;
  await startMicrophone().catch(error => stopMicrophone(`Cannot start: ${error.message}`));
  startButton.disabled = false;
};
