"""The `hushwave enhance` command line that the page shows."""

import os
import re
import shlex


def quote_posix(argument: str) -> str:
    r"""Quote `argument` for a POSIX shell, using printable characters only.

    >>> print(quote_posix("take 1.wav"), quote_posix("Al's.wav"), quote_posix("a\nb"))
    'take 1.wav' "Al's.wav" $'a\012b'
    """
    if argument.isprintable() and "'" in argument and not set(argument) & set('"$`\\!'):
        return f'"{argument}"'  # Easier to read than shlex's '"'"'.
    if argument.isprintable():
        return shlex.quote(argument)
    # A terminal would interpret a pasted control character, even between quotes.
    escaped = (
        char
        if char.isprintable() and char not in "\\'"
        else "".join(f"\\{byte:03o}" for byte in os.fsencode(char))
        for char in argument
    )
    return f"$'{''.join(escaped)}'"


def quote_powershell(argument: str) -> str:
    """Quote `argument` for PowerShell, which treats typographic single quotes as quotes too.

    >>> print(quote_powershell("talk.wav"), quote_powershell("Bob’s $5.wav"))
    talk.wav 'Bob’’s $5.wav'
    """
    if re.fullmatch(r"[A-Za-z][\w.\\/:-]*", argument, re.ASCII):
        return argument
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", argument) + "'"


def format_enhance_command(input_path: str, model: str | None) -> str:
    """Return the command that enhances `input_path` with `model`, quoted for this platform."""
    quote = quote_powershell if os.name == "nt" else quote_posix
    if input_path.startswith("-"):  # It would be read as an option or as standard input.
        input_path = os.path.join(os.curdir, input_path)
    model_option = "" if model is None else f" --model {quote(model)}"
    return f"hushwave enhance {quote(input_path)}{model_option}"
