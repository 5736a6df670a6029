"""The `[mixing]` table of a recipe."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, NonNegativeFloat

from hushwave.config import Fraction


@dataclass(frozen=True)
class MixingConfig:
    """docs/recipes.md describes each key. A `p_` key is a probability per example."""

    snr_range_db: tuple[float, float] = (-3.0, 20.0)
    snr_choices_db: tuple[float, ...] = ()
    speech_shares: dict[str, NonNegativeFloat] = field(default_factory=dict)
    noise_shares: dict[str, NonNegativeFloat] = field(default_factory=dict)
    speed_range: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    speech_floor_hz: NonNegativeFloat = 0.0
    speech_eq_db: NonNegativeFloat = 0.0
    noise_eq_db: NonNegativeFloat = 0.0
    pause_seconds: Annotated[float, Field(ge=0.01, le=60)] = 0.4
    loop_noise: bool = True
    in_domain_speech: str = ""
    in_domain_noise: str = ""
    in_domain_floor_hz: NonNegativeFloat = 0.0
    p_in_domain: Fraction = 0.0
    p_faint_noise: Fraction = 0.0
    p_no_noise: Fraction = 0.0
    p_no_speech: Fraction = 0.0
    no_speech_gain: Fraction = 0.0
    p_lead_in: Fraction = 0.0
    p_high_pitch: Fraction = 0.0
    p_held_notes: Fraction = 0.0
    p_whisper: Fraction = 0.0
    p_keypad_tones: Fraction = 0.0
    p_second_talker: Fraction = 0.0
    p_coloured: Fraction = 0.0
    p_babble: Fraction = 0.0
    p_second_noise: Fraction = 0.0
    p_rumble: Fraction = 0.0
    p_hum: Fraction = 0.0
    p_noise_changes: Fraction = 0.0
    p_room: Fraction = 0.0
    p_synthetic_room: Fraction = 0.0
    p_dereverb: Fraction = 0.0
    p_band_limit: Fraction = 0.0
    p_band_edge: Fraction = 0.0
    p_low_rate: Fraction = 0.0
    p_level_history: Fraction = 0.0
    p_clipping: Fraction = 0.0
    p_dc_offset: Fraction = 0.0
    p_digital_silence: Fraction = 0.0

    def __post_init__(self) -> None:
        if self.snr_range_db[0] > self.snr_range_db[1]:
            raise ValueError(f"snr_range_db is {list(self.snr_range_db)}; expected low, then high")
