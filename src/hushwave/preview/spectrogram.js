// Spectrograms of any weighted sum of three tracks, without a new FFT for each set of weights.
//
// The power of Σ wᵢ Xᵢ is the quadratic form Σ wᵢ wⱼ Re(Xᵢ conj(Xⱼ)), so each pixel stores the six
// distinct products. They are float64, because "removed" is a small difference of large terms.

const COLUMN_COUNT = 1000;
const ROW_COUNT = 256;
const RANGE_DB = 80;
const TRACK_PAIRS = [[0, 0], [1, 1], [2, 2], [0, 1], [0, 2], [1, 2]];
const COLOR_STOPS = [
  [7, 6, 15], [30, 20, 74], [100, 30, 125], [182, 52, 110], [242, 115, 70], [253, 195, 100], [255, 252, 220],
];

/**
 * RGBA pixels, indexed by the 13 highest bits of a float32 power relative to the peak. Those bits
 * (sign, exponent, 4 of the mantissa) resolve 0.2 dB, so drawing needs no logarithm.
 */
const PALETTE = Uint32Array.from({ length: 1 << 13 }, (_, index) => {
  const [power] = new Float32Array(Uint32Array.of(index << 19).buffer);
  const level = power > 0 ? 1 + (10 * Math.log10(power)) / RANGE_DB : 0;
  const position = Math.min(Math.max(level, 0), 0.999) * (COLOR_STOPS.length - 1);
  const [low, high] = COLOR_STOPS.slice(Math.floor(position));
  const color = low.map((value, channel) => value + (position % 1) * (high[channel] - value));
  return new Uint32Array(Uint8Array.of(...color, 255).buffer)[0];
});

/** The height of a frequency on the mel axis: 0 at 0 Hz, and 1 at half of `rate`. */
function getAxisPosition(hz, rate) {
  return Math.log1p(hz / 700) / Math.log1p(rate / 2 / 700);
}

/** Returns a function that writes the Hann-windowed FFT of the frame at `start` to `real`, `imag`. */
function createFft(size) {
  const tabulate = compute => Float64Array.from({ length: size }, (_, index) => compute(index));
  const cos = tabulate(index => Math.cos((2 * Math.PI * index) / size));
  const sin = tabulate(index => -Math.sin((2 * Math.PI * index) / size));
  const reversed = new Uint32Array(size);
  for (let index = 1; index < size; index++) {
    reversed[index] = (reversed[index >> 1] >> 1) | (index & 1 ? size >> 1 : 0);
  }
  return (samples, start, { real, imag }) => {
    imag.fill(0);
    for (let index = 0; index < size; index++) {
      real[reversed[index]] = (samples[start + index] ?? 0) * (1 - cos[index]);
    }
    for (let half = 1; half < size; half *= 2) {
      for (let offset = 0; offset < half; offset++) {
        const c = cos[(offset * size) / (2 * half)], s = sin[(offset * size) / (2 * half)];
        for (let even = offset; even < size; even += 2 * half) {
          const odd = even + half;
          const x = real[odd] * c - imag[odd] * s, y = real[odd] * s + imag[odd] * c;
          real[odd] = real[even] - x;
          imag[odd] = imag[even] - y;
          real[even] += x;
          imag[even] += y;
        }
      }
    }
  };
}

class Spectrogram {
  #products = TRACK_PAIRS.map(() => new Float64Array(COLUMN_COUNT * ROW_COUNT));
  #peakPower;

  /** `tracks` are three AudioBuffers of one shape. The first sets the color scale. */
  constructor(tracks) {
    const { sampleRate, length, numberOfChannels } = tracks[0];
    const size = 2 ** Math.round(Math.log2(0.035 * sampleRate));
    const computeFft = createFft(size);
    const spectra = tracks.map(() => ({ real: new Float64Array(size), imag: new Float64Array(size) }));
    const rowEdges = Array.from({ length: ROW_COUNT + 1 }, (_, row) => {
      const hz = 700 * Math.expm1((row / ROW_COUNT) * Math.log1p(sampleRate / 2 / 700));
      return (hz * size) / sampleRate + 0.5; // Bin k spans k to k + 1.
    });
    for (let channel = 0; channel < numberOfChannels; channel++) {
      const channels = tracks.map(track => track.getChannelData(channel));
      for (let column = 0; column < COLUMN_COUNT; column++) {
        const start = Math.round(((column + 0.5) / COLUMN_COUNT) * length - size / 2);
        channels.forEach((samples, index) => computeFft(samples, start, spectra[index]));
        TRACK_PAIRS.forEach(([first, second], pair) => {
          const a = spectra[first], b = spectra[second], products = this.#products[pair];
          for (let row = 0; row < ROW_COUNT; row++) {
            const low = rowEdges[row], high = rowEdges[row + 1];
            let sum = 0;
            for (let bin = Math.floor(low); bin < high; bin++) {
              const overlap = Math.min(high, bin + 1) - Math.max(low, bin);
              sum += overlap * (a.real[bin] * b.real[bin] + a.imag[bin] * b.imag[bin]);
            }
            products[(ROW_COUNT - 1 - row) * COLUMN_COUNT + column] += sum;
          }
        });
      }
    }
    this.#peakPower = this.#products[0].reduce((a, b) => Math.max(a, b), 1e-30);
  }

  /** Draws the sum of the tracks, each multiplied by its entry in `weights`. */
  draw(canvas, weights) {
    const image = new ImageData(COLUMN_COUNT, ROW_COUNT);
    const powers = new Float32Array(image.data.buffer), pixels = new Uint32Array(image.data.buffer);
    const [a, b, c] = weights.map(weight => weight / Math.sqrt(this.#peakPower));
    const [aa, bb, cc, ab, ac, bc] = this.#products;
    for (let index = 0; index < pixels.length; index++) {
      powers[index] =
        a * a * aa[index] + b * b * bb[index] + c * c * cc[index] +
        2 * (a * b * ab[index] + a * c * ac[index] + b * c * bc[index]);
    }
    for (let index = 0; index < pixels.length; index++) pixels[index] = PALETTE[pixels[index] >>> 19];
    Object.assign(canvas, { width: COLUMN_COUNT, height: ROW_COUNT });
    canvas.getContext("2d").putImageData(image, 0, 0);
  }
}
