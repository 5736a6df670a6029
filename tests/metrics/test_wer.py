import os

import pytest
from support import load_speech

WHISPER = "openai/whisper-tiny"


@pytest.mark.slow
def test_float16_checkpoint_transcribes_correctly(tmp_path):
    transformers = pytest.importorskip("transformers")
    from hushwave.metrics.wer import WerScorer

    try:
        whisper = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs the model hub")
    whisper.half().save_pretrained(tmp_path)
    transformers.WhisperProcessor.from_pretrained(WHISPER).save_pretrained(tmp_path)

    scorer = WerScorer(str(tmp_path), "en", {"a": "This sentence was spoken beside a noisy fan."})
    scores = scorer.score_utterance("a", None, {"system": load_speech(seconds=3.8)})

    assert (scores.by_system, scores.weight) == ({"system": {"wer": 0}}, 8)
