// A Web Audio node that runs a file from `hushwave export --waveform` in an AudioWorklet.
const WASM_PATH = "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm";

async function fetchBytes(url, remedy) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: HTTP status ${response.status}; ${remedy}`);
  return response.arrayBuffer();
}

/** Fetches a waveform graph, and returns its bytes and its metadata. */
export async function loadModel(url) {
  const bytes = await fetchBytes(url, "create it with `hushwave export stream --waveform`");
  // onnxruntime-web has no accessor for custom metadata, but the file stores it as plain JSON.
  const match = new TextDecoder("latin1").decode(bytes).match(/\{"format": 1, "sample_rate".*?\}/);
  if (!match) throw new Error(`${url}: not a waveform graph of format 1`);
  return { bytes, metadata: JSON.parse(match[0]) };
}

/**
 * Returns a mono AudioWorkletNode that enhances its input, `latencySamples` late.
 * Its parameter `wetGain` fades between the input (0) and the enhanced audio (1).
 * Its port reports `{ inputPower, outputPower }` 20 times a second.
 */
export async function createDenoiserNode(context, model) {
  const rate = model.metadata.sample_rate;
  if (context.sampleRate !== rate) {
    throw new Error(`the context's sample rate is ${context.sampleRate}; the model needs ${rate}`);
  }
  const wasmBinary = await fetchBytes(new URL(WASM_PATH, import.meta.url), "run `npm install`");
  await context.audioWorklet.addModule(new URL("processor.js", import.meta.url));
  const node = new AudioWorkletNode(context, "hushwave", {
    channelCount: 1,
    channelCountMode: "explicit",
    outputChannelCount: [1],
    processorOptions: { model, wasmBinary },
  });
  const { data } = await new Promise((resolve, reject) => {
    node.port.onmessage = resolve;
    node.onprocessorerror = reject;
  });
  if (data.error) throw new Error(data.error);
  node.latencySamples = data.latencySamples;
  return node;
}
