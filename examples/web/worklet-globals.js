// ONNX Runtime reads this global as it loads, and AudioWorkletGlobalScope lacks it.
globalThis.performance ??= { now: Date.now, timeOrigin: 0 };
