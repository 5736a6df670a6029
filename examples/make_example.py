"""Make speech.flac and noisy.flac: a synthetic voice, without and with synthetic noise.

The voice is Piper's `en_US-ljspeech-medium`, trained on the public-domain LJ Speech corpus.
Needs `pip install piper-tts huggingface_hub soundfile`. Piper's output varies from run to run.
"""

from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = "This sentence was spoken beside a noisy fan. Listen to the pauses, and to each soft sound."
SNR_DB = 5


def main() -> None:
    model, config = (
        hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json")
    )
    voice = PiperVoice.load(model, config)
    sample_rate = voice.config.sample_rate
    pause = np.zeros(round(0.6 * sample_rate), np.float32)
    sentences = [chunk.audio_float_array for chunk in voice.synthesize(TEXT)]
    speech = 0.5 * np.concatenate([part for sentence in sentences for part in (pause, sentence)])

    rng = np.random.default_rng(0)
    hz, time = np.fft.rfftfreq(len(speech), 1 / sample_rate), np.arange(len(speech)) / sample_rate
    broadband = np.fft.irfft(
        np.fft.rfft(rng.standard_normal(len(speech))) / (hz + 100) ** 0.6, len(speech)
    )
    hum = sum(np.sin(2 * np.pi * 60 * harmonic * time) / harmonic for harmonic in range(1, 8))
    noise = broadband / broadband.std() * (1 + 0.2 * np.sin(2 * np.pi * 0.7 * time)) + 0.4 * hum
    noisy = speech + noise * speech.std() / noise.std() * 10 ** (-SNR_DB / 20)
    for name, audio in (("speech", speech), ("noisy", noisy)):
        soundfile.write(Path(__file__).with_name(f"{name}.flac"), audio, sample_rate)


if __name__ == "__main__":
    main()
