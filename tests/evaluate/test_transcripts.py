import pytest

from hushwave import HushwaveError
from hushwave.evaluate.transcripts import read_transcripts


@pytest.mark.parametrize(
    "text",
    [
        "take Yes, please.\ntake 1 No.\n",
        "\ufefffile\ttext\r\n\r\nTAKE.wav\tYes, please.\r\ntake 1.WAV\tNo.\r\n",
        '"take","Yes, please."\n"take 1",No.,,\n',
        'Takes\n\nSentence;path;checked\n"Yes, please.";take.mp3;yes\nNo.;take 1;no\n',
        'ID,duration,wrd\ntake,1.7,"Yes, please."\ntake 1,0.4,No.\n',
        "ID,duration,wrd\ntake,1.7,Yes, please.\ntake 1,0.4,No.\n",
        "file_name,label\ntake.wav,Yes, please.\ntake 1.wav,No.\n",
        "file text\ntake Yes, please.\ntake 1 No.\n",
        "unused Read the text, sentence, by sentence.\ntake Yes, please.\ntake 1 No.\n",
        "take|Yes,  please.\n  take 1 ; No.",
    ],
)
def test_common_layouts_give_the_same_transcripts(tmp_path, text):
    (tmp_path / "t.txt").write_bytes(text.encode())
    expected = {"take": "Yes, please.", "cafe/5dB/take 1": "No."}
    for source in (tmp_path / "t.txt", tmp_path):
        assert read_transcripts(source, list(expected)) == expected
    with pytest.raises(HushwaveError, match="no transcript for other"):
        read_transcripts(tmp_path, ["take", "take 1", "other"])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("take|In 1984|In nineteen eighty-four", "line 1 has several columns"),
        ("take,1.7,please call", "line 1 has several columns"),
        ("clip;length;said\ntake;1,7;please call", "line 2 has several columns"),
        ("ID, duration, said\ntake, 1.7, please call", "columns id, duration, said; rename"),
        ("ID duration wrd\ntake 1.7 please call", "separated by spaces"),
        ("ID,text,duration\ntake,Yes, please,1.7", "line 2 has 4 columns; expected 3"),
    ],
)
def test_ambiguous_columns_are_rejected(tmp_path, text, expected_message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(HushwaveError, match=expected_message):
        read_transcripts(tmp_path / "t.csv", ["take"])


def test_numeric_file_names_are_not_matched_in_other_columns(tmp_path):
    (tmp_path / "t.csv").write_text("duration,id,text\n2,1,one\n1,2,two\n")
    assert read_transcripts(tmp_path / "t.csv", ["1", "2"]) == {"1": "one", "2": "two"}
