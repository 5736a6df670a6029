"""Examples mixed from speech and noise, each a function of the seed and its index."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import fft

from hushwave.audio import MODEL_RATE, Floats
from hushwave.data import augment, synthesis
from hushwave.data.augment import Spectrum, compute_rms, db_to_amplitude, normalize_power
from hushwave.data.examples import Example, normalize_level
from hushwave.data.mixing_config import MixingConfig
from hushwave.data.sampler import WeightedFileSampler

_P_ROOM_WHEN_DEREVERBERATING = 0.8
"""The remaining examples teach the model to leave dry speech unchanged."""
_P_OTHER_NOISE_IN_DOMAIN = 0.25


def _sample_option(probability: float, rng: Generator) -> bool:
    """Draw an event. A probability of 0 consumes no random number.

    A recipe's examples, and with them a resumed run's validation scores, therefore do not change
    when a release adds an option that the recipe does not set.
    """
    return probability > 0 and rng.random() < probability


@dataclass(frozen=True)
class Mixer:
    """Mixes speech and noise. The target keeps the reverberation unless `dereverb` is 1."""

    speech: WeightedFileSampler
    noise: WeightedFileSampler
    rooms: WeightedFileSampler | None
    config: MixingConfig
    seed: int

    def create_example(self, index: int, sample_count: int) -> Example:
        """Return example `index`, with the noisy signal at unit RMS before recording artifacts."""
        rng = np.random.default_rng([self.seed, index])
        mixer = self
        if self._in_domain_mixers and _sample_option(self.config.p_in_domain, rng):
            mixer = self._in_domain_mixers[rng.random() < _P_OTHER_NOISE_IN_DOMAIN]
        return mixer._mix_example(sample_count, rng)

    @cached_property
    def _in_domain_mixers(self) -> tuple["Mixer", ...]:
        """Mixers of the in-domain speech with the in-domain noise and with all noise.

        They only vary speed and equalization slightly. There are none if the data lacks either
        subdirectory.
        """
        speech = self.speech.select_subdirectory(self.config.in_domain_speech)
        noise = self.noise.select_subdirectory(self.config.in_domain_noise)
        if not speech or not noise:
            return ()
        config = MixingConfig(
            snr_range_db=(-2, 19),
            speed_range=0.08,
            speech_floor_hz=self.config.in_domain_floor_hz,
            speech_eq_db=3,
            noise_eq_db=6,
            pause_seconds=self.config.pause_seconds,
            loop_noise=self.config.loop_noise,
        )
        mixer = Mixer(speech, noise, None, config, self.seed)
        return mixer, replace(mixer, noise=self.noise)

    def _mix_example(self, sample_count: int, rng: Generator) -> Example:
        config = self.config
        dereverb = _sample_option(config.p_dereverb, rng)
        speech, target = self._create_speech(sample_count, dereverb, rng)
        noise = self._create_noise_scene(sample_count, rng)
        if rng.random() < config.p_band_limit:
            band = augment.sample_band_limit(sample_count, rng)
            band_gain = augment.compute_normalization_gain(speech * band) * band
            speech, target = speech * band_gain, target * band_gain
            if rng.random() < 0.85:  # Otherwise the noise is added after the narrowband channel.
                noise = normalize_power(noise * band)
        elif rng.random() < config.p_band_edge:
            band = augment.sample_low_pass(sample_count, rng.uniform(7_400, 8_100), rng)
            speech, target, noise = speech * band, target * band, noise * band
        speech_audio, noise_audio = fft.irfft(speech, sample_count), fft.irfft(noise, sample_count)
        clean = fft.irfft(target, sample_count) if dereverb else speech_audio
        if rng.random() < config.p_noise_changes:
            noise_audio *= augment.sample_gain_envelope(sample_count, rng)
        noise_audio *= db_to_amplitude(-self._sample_snr_db(rng))
        draw = rng.random()
        if draw < config.p_no_speech:
            speech_audio[:] = 0
            clean = config.no_speech_gain * noise_audio
        elif draw < config.p_no_speech + config.p_no_noise:
            noise_audio[:] = 0
        noisy, clean = normalize_level(speech_audio + noise_audio, clean)
        return Example(*self._apply_recording_artifacts(noisy, clean, rng), float(dereverb))

    def _sample_snr_db(self, rng: Generator) -> float:
        if rng.random() < self.config.p_faint_noise:
            return rng.uniform(20, 45)
        if self.config.snr_choices_db:
            return float(rng.choice(self.config.snr_choices_db))
        return rng.uniform(*self.config.snr_range_db)

    def _concatenate_utterances(self, sample_count: int, rng: Generator, start: int = 0) -> Floats:
        return self.speech.concatenate_crops(sample_count, self.config.pause_seconds, rng, start)

    def _create_speech(
        self, sample_count: int, dereverb: bool, rng: Generator
    ) -> tuple[Spectrum, Spectrum]:
        """Return the spectra of the speech at unit RMS, and of its target at the same gain."""
        config = self.config
        source_length = augment.sample_source_length(sample_count, config.speed_range, rng)
        if _sample_option(config.p_high_pitch, rng):  # Children's voices and squeals.
            source_length = fft.next_fast_len(int(sample_count * rng.uniform(1.2, 2.6)), real=True)
        voices = self._create_voices(source_length, sample_count / source_length, rng)
        dry = augment.compute_resampled_spectrum(voices, sample_count)
        if config.speech_floor_hz:
            hz = augment.compute_bin_frequencies(sample_count)
            dry *= (hz * (3 / config.speech_floor_hz) - 2).clip(0, 1)
        if config.speech_eq_db:
            dry *= augment.sample_eq_curve(sample_count, config.speech_eq_db, rng)
        p_room = _P_ROOM_WHEN_DEREVERBERATING if dereverb else config.p_room
        speech = target = dry
        if (rir := self._sample_rir(sample_count, p_room, rng)) is not None:
            speech = target = dry * fft.rfft(rir, sample_count)
            if dereverb:
                target = dry * fft.rfft(augment.extract_early_response(rir), sample_count)
        gain = augment.compute_normalization_gain(speech)
        return speech * gain, target * gain

    def _create_voices(self, sample_count: int, frequency_scale: float, rng: Generator) -> Floats:
        """Return all that the model must keep; `frequency_scale` undoes the later speed change."""
        config = self.config
        lead_in = int(rng.uniform(0, 0.4) * sample_count) if rng.random() < config.p_lead_in else 0
        audio = self._concatenate_utterances(sample_count, rng, lead_in)
        if _sample_option(config.p_held_notes, rng):
            start = int(max(rng.uniform(-0.6, 0.6), 0) * sample_count)
            # Half of the examples have no speech, or a model would remove unaccompanied singing.
            notes = audio[start : start + int(rng.uniform(0.8, 7) * MODEL_RATE)] if start else audio
            notes[:] = synthesis.synthesize_held_notes(audio, len(notes), rng)
        elif _sample_option(config.p_whisper, rng):
            start = int(max(rng.uniform(-0.8, 0.6), 0) * sample_count)
            audio[start:] = synthesis.synthesize_whisper(audio[start:], rng)
        elif _sample_option(config.p_keypad_tones, rng):
            start = int(max(rng.uniform(-0.2, 0.7), 0) * sample_count)
            tones = synthesis.synthesize_keypad_tones(sample_count - start, frequency_scale, rng)
            audio[start:] = tones * compute_rms(audio) * rng.uniform(0.4, 2)
        elif _sample_option(config.p_second_talker, rng):
            start = int(rng.uniform(0.2, 0.8) * sample_count)
            second = self._concatenate_utterances(sample_count, rng, start)
            gain = compute_rms(audio) / (compute_rms(second[start:]) or 1)
            audio += second * (gain * db_to_amplitude(rng.uniform(-8, 0)))
        return audio

    def _create_noise_scene(self, sample_count: int, rng: Generator) -> Spectrum:
        scene = self._create_noise(sample_count, rng)
        if rng.random() < self.config.p_second_noise:
            scene += self._create_noise(sample_count, rng) * db_to_amplitude(rng.uniform(-20, 0))
        if rng.random() < self.config.p_rumble:
            rumble = augment.generate_rumble(sample_count, rng)
            scene += rumble * db_to_amplitude(rng.uniform(-10, 10))
        if _sample_option(self.config.p_hum, rng):
            pitch_hz = float(rng.choice([50, 60, 100, 120, rng.uniform(70, 300)]))
            hum = augment.generate_hum(sample_count, rng, pitch_hz)
            scene += hum * db_to_amplitude(rng.uniform(-10, 15))
        return normalize_power(scene)

    def _create_noise(self, sample_count: int, rng: Generator) -> Spectrum:
        config = self.config
        source_length = augment.sample_source_length(sample_count, config.speed_range, rng)
        draw = rng.random()
        if draw < config.p_coloured:
            spectrum = augment.generate_colored_noise(sample_count, rng)
        else:
            create = (
                self._create_babble
                if draw < config.p_coloured + config.p_babble
                else self._read_noise
            )
            spectrum = augment.compute_resampled_spectrum(create(source_length, rng), sample_count)
        if config.noise_eq_db:
            spectrum *= augment.sample_eq_curve(sample_count, config.noise_eq_db, rng)
        if (rir := self._sample_rir(sample_count, config.p_room, rng)) is not None:
            spectrum *= fft.rfft(rir, sample_count)
        return normalize_power(spectrum)

    def _create_babble(self, sample_count: int, rng: Generator) -> Floats:
        voices = [
            self._concatenate_utterances(sample_count, rng) for _ in range(rng.integers(4, 9))
        ]
        return np.sum([voice / np.float32(compute_rms(voice) or 1) for voice in voices], axis=0)

    def _read_noise(self, sample_count: int, rng: Generator) -> Floats:
        if not self.config.loop_noise:
            return self.noise.concatenate_crops(sample_count, 0, rng)
        crop = self.noise.read_random_crop(self.noise.sample_index(rng), sample_count, rng)
        return np.resize(crop, sample_count)

    def _sample_rir(self, sample_count: int, probability: float, rng: Generator) -> Floats | None:
        """With the given `probability`, return an impulse response of up to half the example."""
        p_synthetic = self.config.p_synthetic_room
        if not (self.rooms or p_synthetic) or rng.random() >= probability:
            return None
        if not self.rooms or _sample_option(p_synthetic, rng):
            return synthesis.synthesize_rir(rng)[: sample_count // 2]
        rir = self.rooms.read(self.rooms.sample_index(rng))
        return augment.align_and_damp_rir(rir, sample_count // 2, rng)

    def _apply_recording_artifacts(
        self, noisy: Floats, clean: Floats, rng: Generator
    ) -> tuple[Floats, Floats]:
        if rng.random() < self.config.p_clipping:
            ceiling = np.abs(noisy).max() * np.float32(rng.uniform(0.15, 0.8))
            clean, noisy = clean.clip(-ceiling, ceiling), noisy.clip(-ceiling, ceiling)
        if rng.random() < self.config.p_dc_offset:
            noisy += np.float32(rng.choice([-1, 1]) * db_to_amplitude(rng.uniform(-25, 12)))
        if rng.random() < self.config.p_digital_silence:
            start = int(max(rng.uniform(-0.3, 0.6), 0) * len(noisy))
            gap = slice(start, start + int(rng.uniform(0.03, 0.4) * len(noisy)))
            noisy[gap] = clean[gap] = 0
        return noisy, clean
