from pathlib import PurePath

from hushwave.data.speakers import SpeakerResolver


def test_speaker_resolver_recognizes_public_corpora(tmp_path):
    (tmp_path / "en").mkdir()
    (tmp_path / "en/validated.tsv").write_text(
        'client_id\tpath\tsentence\nabc\tcommon_voice_en_1.mp3\t"Hi\n'
    )
    names = {
        "clean_trainset_28spk_wav/p226_001.wav": "p226",
        "train-clean-100/103/1240/103-1240-0000.flac": "103",
        "read_speech/book_00000_chp_0009_reader_06709_0.wav": "reader_06709",
        "en/clips/common_voice_en_1.mp3": "abc",
        "mine/anna/take.wav": "mine/anna",
        "loose.wav": "loose.wav",
    }
    assert {name: SpeakerResolver(tmp_path)(PurePath(name)) for name in names} == names
    assert (
        SpeakerResolver(tmp_path / "en" / ".." / "en")(PurePath("common_voice_en_1.mp3")) == "abc"
    )
