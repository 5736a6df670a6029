// Runs the waveform graph on the audio thread, one hop at a time.
import "./worklet-globals.js";
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";

const QUANTUM_SAMPLES = 128;
const METER_SAMPLES = sampleRate / 20;

class DenoiserProcessor extends AudioWorkletProcessor {
  static parameterDescriptors = [{ name: "wetGain", defaultValue: 1, minValue: 0, maxValue: 1 }];

  #session;
  #state;
  #inference = Promise.resolve(); // The last queued call; each needs the previous one's state.
  #error;
  #position = 0; // The number of input samples so far.
  #meter = { sampleCount: 0, inputEnergy: 0, outputEnergy: 0 };

  constructor({ processorOptions: { model, wasmBinary } }) {
    super();
    this.hopSamples = model.metadata.hop_samples;
    this.delaySamples = model.metadata.delay_samples;
    // `run` is asynchronous, so a hop's output exists from the quantum after the hop's last sample.
    this.latencySamples = this.hopSamples + this.delaySamples + QUANTUM_SAMPLES;
    // Ring buffers, in which input sample n and its enhanced version have the index n % length.
    const ringSamples = this.hopSamples * Math.ceil(this.latencySamples / this.hopSamples + 1);
    this.dry = new Float32Array(ringSamples);
    this.wet = new Float32Array(ringSamples);
    this.#createSession(model, wasmBinary).then(
      () => this.port.postMessage({ latencySamples: this.latencySamples }),
      error => this.port.postMessage({ error: String(error) }),
    );
  }

  async #createSession(model, wasmBinary) {
    Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary });
    const session = await ort.InferenceSession.create(new Uint8Array(model.bytes));
    this.#state = new ort.Tensor(new Float32Array(model.metadata.state_size));
    // The first call compiles and allocates, which would take longer than a quantum.
    const samples = new ort.Tensor(new Float32Array(this.hopSamples), [1, this.hopSamples]);
    await session.run({ samples, state: this.#state });
    this.#session = session;
  }

  async #enhanceHop(start) {
    const hop = this.dry.slice(start, start + this.hopSamples);
    const samples = new ort.Tensor(hop, [1, this.hopSamples]);
    const result = await this.#session.run({ samples, state: this.#state });
    this.#state = result.next_state;
    this.wet.set(result.clean.data, (start + this.wet.length - this.delaySamples) % this.wet.length);
  }

  #updateMeter(input, output) {
    const meter = this.#meter;
    meter.inputEnergy += input * input;
    meter.outputEnergy += output * output;
    if (++meter.sampleCount < METER_SAMPLES) return;
    this.port.postMessage({
      inputPower: meter.inputEnergy / meter.sampleCount,
      outputPower: meter.outputEnergy / meter.sampleCount,
    });
    meter.sampleCount = meter.inputEnergy = meter.outputEnergy = 0;
  }

  process([[input]], [[output]], { wetGain }) {
    if (this.#error) throw this.#error; // Fires the node's `processorerror` event.
    if (!this.#session) return true;
    const { dry, wet, hopSamples } = this;
    for (let offset = 0; offset < output.length; offset++) {
      const writeIndex = this.#position++ % dry.length;
      const readIndex = (writeIndex + dry.length - this.latencySamples) % dry.length;
      dry[writeIndex] = input?.[offset] ?? 0;
      const gain = wetGain[offset] ?? wetGain[0];
      output[offset] = gain * wet[readIndex] + (1 - gain) * dry[readIndex];
      this.#updateMeter(dry[readIndex], output[offset]);
      if (this.#position % hopSamples === 0) {
        this.#inference = this.#inference
          .then(() => this.#enhanceHop(writeIndex + 1 - hopSamples))
          .catch(error => (this.#error = error));
      }
    }
    return true;
  }
}

registerProcessor("hushwave", DenoiserProcessor);
