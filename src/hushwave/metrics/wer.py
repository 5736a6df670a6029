"""Word error rate, with a Whisper model from the model hub."""

import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import jiwer
import transformers

from hushwave.audio import MODEL_RATE, Floats
from hushwave.errors import HushwaveError
from hushwave.metrics.intrusive import UndefinedMetricError
from hushwave.metrics.registry import WER, UtteranceScores

log = logging.getLogger(__name__)

_WHISPER_WINDOW_SAMPLES = 30 * MODEL_RATE


class WerScorer:
    """The `Scorer` for the word error rate.

    Args:
        model: A Whisper model's name on the model hub, or its directory.
        language: A language code, such as "en".
        transcripts: The reference text by stem. If None, the clean audio is transcribed.

    Raises:
        HushwaveError: If `model` cannot be loaded, or does not support `language`.
    """

    single_threaded: ClassVar[bool] = False

    def __init__(self, model: str, language: str, transcripts: Mapping[str, str] | None) -> None:
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            self._processor = transformers.WhisperProcessor.from_pretrained(model)
            self._whisper = transformers.WhisperForConditionalGeneration.from_pretrained(
                model,
                use_safetensors=True,
                dtype="float32",  # The dtype of the features. Some checkpoints store float16.
            )
        except (OSError, ValueError) as error:
            raise HushwaveError(
                f"{model}: cannot be loaded: {str(error).splitlines()[0]}"
            ) from error
        tokenizer = self._processor.tokenizer
        if language == "en" and tokenizer.english_spelling_normalizer is None:
            # `save_pretrained` omits this file, and the normalizer fails without a table.
            log.warning("%s has no normalizer.json, so spelling variants count as errors", model)
            tokenizer.english_spelling_normalizer = {}
        self._normalize = tokenizer.normalize if language == "en" else tokenizer.basic_normalize
        config: Any = self._whisper.generation_config
        multilingual = getattr(config, "is_multilingual", False)
        if multilingual and f"<|{language}|>" not in config.lang_to_id:
            raise HushwaveError(
                f"language is {language!r}; expected a code that {model} supports, such as en or de"
            )
        self._task_options = {"language": language, "task": "transcribe"} if multilingual else {}
        self._transcripts = transcripts

    def _transcribe_audio(self, audio: Floats) -> str:
        """Return the normalized transcript. Decoding is greedy, so it is deterministic."""
        if not audio.any():  # Whisper hallucinates words in digital silence.
            return ""
        long_form = len(audio) > _WHISPER_WINDOW_SAMPLES
        features = self._processor(
            audio,
            sampling_rate=MODEL_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=False,
            padding="longest" if long_form else "max_length",
        )
        tokens = self._whisper.generate(
            **features, return_timestamps=long_form, do_sample=False, **self._task_options
        )
        return self._normalize(self._processor.batch_decode(tokens, skip_special_tokens=True)[0])

    def score_utterance(
        self, stem: str, clean: Floats | None, estimates: Mapping[str, Floats]
    ) -> UtteranceScores:
        """Return each system's word error rate, weighted by the number of reference words."""
        if self._transcripts is not None:
            reference = self._normalize(self._transcripts[stem])
        else:
            assert clean is not None
            reference = self._transcribe_audio(clean)
        word_count = len(reference.split())
        return UtteranceScores(
            {
                system: {
                    WER: float(jiwer.wer(reference, self._transcribe_audio(estimate)))
                    if word_count
                    else UndefinedMetricError("no words in the reference")
                }
                for system, estimate in estimates.items()
            },
            word_count,
        )
