"""Validation of configuration tables (recipes and model options) against dataclasses."""

import json
from collections.abc import Collection
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from hushwave.errors import HushwaveError, format_nearest_match

Fraction = Annotated[float, Field(ge=0, le=1)]
"""A probability, or a part of a whole."""

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


def parse_config[T](config_type: type[T], table: Any, section: str) -> T:
    """Build a dataclass from a TOML or JSON table, checking its keys, types and constraints.

    Args:
        config_type: The dataclass. Its annotations may carry pydantic constraints.
        table: The parsed table.
        section: The name of the table, with which error messages prefix each key.

    Raises:
        HushwaveError: Naming the first invalid key, its value and what was expected.
    """
    # JSON mode accepts a table for a dataclass and a list for a tuple, but no other coercion. A
    # whole float such as 1e4 is also a valid integer.
    document = json.dumps(json.loads(json.dumps([table], default=str), parse_float=_parse_number))
    try:
        # The enclosing list passes the configuration on to the plain dataclass.
        adapter = TypeAdapter(list[config_type], config=_CONFIG)  # type: ignore[valid-type]
        return adapter.validate_json(document)[0]
    except ValidationError as error:
        raise HushwaveError(_format_error(config_type, error.errors()[0], section)) from error


def check_choice(value: Any, choices: Collection[str], key: str) -> None:
    """Raise `HushwaveError` with the nearest valid choice unless `value` is in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise HushwaveError(f"{key} cannot be {value!r}{format_nearest_match(str(value), choices)}")


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _format_error(config_type: type, error: Any, section: str) -> str:
    path = [part for part in error["loc"][1:] if isinstance(part, str)]
    key = ".".join(filter(None, [section, *path]))
    if error["type"] == "value_error":  # From `__post_init__`, whose message starts with a key.
        return f"{key}.{error['ctx']['error']}"
    if error["type"] == "unexpected_keyword_argument":
        return f"unknown key {key}{_format_key_hint(config_type, path)}"
    if error["type"] == "literal_error":
        choices = get_args(_get_field_type(config_type, path))
        hint = format_nearest_match(str(error["input"]), choices)
        return f"{key} cannot be {error['input']!r}{hint}"
    if error["type"] == "missing":
        return f"{key} is incomplete: a key or a list item is missing"
    expected = error["msg"].replace("Input should be", "expected").replace("an object", "a table")
    return f"{key} is {error['input']!r}; {expected}"


def _format_key_hint(config_type: type, path: list[str]) -> str:
    for name, field_type in get_type_hints(config_type).items():
        if is_dataclass(field_type) and path[-1] in get_type_hints(field_type):
            return f"; it belongs under [{name}]"
    return format_nearest_match(path[-1], get_type_hints(_get_field_type(config_type, path[:-1])))


def _get_field_type(config_type: type, path: list[str]) -> Any:
    for name in path:
        config_type = get_type_hints(config_type)[name]
    return config_type
