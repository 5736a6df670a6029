"""Write the oracle for magnitude-only models: the clean magnitude with the noisy phase.

python examples/noisy_phase_ceiling.py clean/ noisy/ ceiling/
hushwave evaluate --clean clean/ --noisy noisy/ --enhanced ceiling/
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import ShortTimeFFT, get_window

if __name__ == "__main__":
    clean_directory, noisy_directory, output_directory = map(Path, sys.argv[1:])
    output_directory.mkdir()
    transform = ShortTimeFFT(get_window("hann", 512), hop=128, fs=16_000)
    for path in sorted(noisy_directory.iterdir()):
        clean, sample_rate = soundfile.read(clean_directory / path.name)
        noisy, _ = soundfile.read(path)
        spectrum = np.abs(transform.stft(clean)) * np.exp(1j * np.angle(transform.stft(noisy)))
        audio = transform.istft(spectrum, k1=len(clean))
        soundfile.write(output_directory / f"{path.stem}.wav", audio, sample_rate, "FLOAT")
