import pytest

from hushwave import HushwaveError
from hushwave.data.name_matching import match_names


def test_match_names_accepts_only_unambiguous_differences():
    assert match_names(
        ["a.wav", "A.wav", "s/b.wav", "é.wav"],
        ["A.wav", "B.FLAC", "a.wav", "e\u0301.clean.mp3"],
        "f",
    ) == [2, 0, 1, 3]
    with pytest.raises(
        HushwaveError, match=r"ambiguous match for a\.wav; candidates: a\.flac, a\.mp3"
    ):
        match_names(["a.wav"], ["a.flac", "a.mp3"], "f")
    with pytest.raises(HushwaveError, match=r"no match for b\.wav"):
        match_names(["a.wav", "b.wav"], ["a.wav"], "f")
