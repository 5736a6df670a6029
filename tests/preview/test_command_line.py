import os
import subprocess

from hypothesis import given
from hypothesis import strategies as st
from support import require_executable

from hushwave.preview.command_line import format_enhance_command, quote_posix

FILE_NAMES = st.text(" \t\n\x1b'\"\\$`!*?~#;&|<>(){}[]=-07aé’\u202e", min_size=1, max_size=8)


@require_executable("bash")
@given(st.lists(FILE_NAMES, min_size=8, max_size=8))
def test_shell_reads_quoted_names_unchanged(names):
    names = [*names, os.fsdecode(b"latin-1 \xe9.wav")]
    quoted = " ".join(map(quote_posix, names))
    assert quoted.isprintable()
    output = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {quoted}"])
    assert output.split(b"\0")[:-1] == list(map(os.fsencode, names))


def test_name_with_a_leading_hyphen_is_not_an_option():
    command = format_enhance_command("-o.wav", "my run")
    assert command == "hushwave enhance ./-o.wav --model 'my run'"
