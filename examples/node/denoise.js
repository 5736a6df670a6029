// Enhances raw float32 mono samples with a file from `hushwave export --waveform`:
//   node denoise.js stream.waveform.onnx < noisy.f32 > clean.f32
// The output has the length and the timing of the input.
import { readFileSync } from "node:fs";
import { pipeline } from "node:stream/promises";
import * as ort from "onnxruntime-web";

const SAMPLE_BYTES = Float32Array.BYTES_PER_ELEMENT;

const model = readFileSync(process.argv[2]);
// onnxruntime-web has no accessor for custom metadata, but the file stores it as plain JSON.
const metadataJson = model.toString("latin1").match(/\{"format": 1, "sample_rate".*?\}/)?.[0];
const metadata = JSON.parse(metadataJson ?? "{}");
if (!metadata.state_size) exitWithError(`${process.argv[2]}: not a waveform graph of format 1`);
const hopBytes = metadata.hop_samples * SAMPLE_BYTES;
const delayBytes = metadata.delay_samples * SAMPLE_BYTES;

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(model);
let state = new ort.Tensor(new Float32Array(metadata.state_size));

function exitWithError(message) {
  console.error(message);
  process.exit(1);
}

/** Runs the graph on a whole number of hops, and returns as many bytes. */
async function enhanceHops(bytes) {
  const shape = [bytes.length / hopBytes, metadata.hop_samples];
  const samples = new ort.Tensor(new Float32Array(new Uint8Array(bytes).buffer), shape);
  if (!samples.data.every(Number.isFinite)) exitWithError("the input contains NaN or infinity");
  const result = await session.run({ samples, state });
  state = result.next_state;
  return Buffer.from(result.clean.data.slice().buffer);
}

async function* enhanceChunks(chunks) {
  let pending = Buffer.alloc(0);
  let skipBytes = delayBytes; // The graph's first output precedes the first input sample.
  for await (const chunk of chunks) {
    pending = Buffer.concat([pending, chunk]);
    const readyBytes = pending.length - (pending.length % hopBytes);
    if (readyBytes === 0) continue;
    yield (await enhanceHops(pending.subarray(0, readyBytes))).subarray(skipBytes);
    skipBytes = Math.max(skipBytes - readyBytes, 0);
    pending = pending.subarray(readyBytes);
  }
  if (pending.length % SAMPLE_BYTES) exitWithError("the input ends within a float32 sample");
  // Zero padding flushes the incomplete hop and the delayed samples.
  const padded = Buffer.concat([pending], hopBytes + delayBytes);
  yield (await enhanceHops(padded)).subarray(skipBytes, pending.length + delayBytes);
}

await pipeline(process.stdin, enhanceChunks, process.stdout);
