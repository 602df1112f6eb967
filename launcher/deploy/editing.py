"""Changing a settings file that people also edit by hand, so that its comments and layout stay."""

import codecs
import contextlib
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from peerfuse._files import whole_file
from peerfuse.agents.config.settings import read_toml
from peerfuse.errors import InputError


class Draft:
    """A TOML file with changes that are not yet saved. `template` is its text if there is no such file."""

    def __init__(self, path: Path, template: str, mode: int = 0o666) -> None:
        self.path, self.is_new = path, not path.exists()
        self.values: dict[str, Any] = tomllib.loads(template) if self.is_new else read_toml(path)
        self._saved = b"" if self.is_new else path.read_bytes()
        self._text = template if self.is_new else self._saved.decode("utf-8-sig").replace("\r\n", "\n")
        self._mode = mode if self.is_new else path.stat().st_mode & 0o777

    def set(self, changes: Mapping[str, Any], *table: str) -> None:
        """Sets keys in the table of that name, such as ("agents", "north"), or at the top."""
        expected = self.values
        for name in table:
            expected = expected.setdefault(name, {})
        if not (changes := {key: value for key, value in changes.items() if expected.get(key) != value}):
            return
        expected.update(changes)
        self._edit(lambda text: _edited(text, changes, table))

    def remove(self, section: str, name: str) -> None:
        """Deletes a member's table."""
        del self.values[section][name]
        if not self.values[section]:
            del self.values[section]
        self._edit(lambda text: _without(text, section, name))

    def _edit(self, change: Callable[[str], str]) -> None:
        """The text must then say just what `values` does."""
        with contextlib.suppress(TOMLKitError, tomllib.TOMLDecodeError):
            self._text = change(self._text)
            if repr(_sorted(tomllib.loads(self._text))) == repr(_sorted(self.values)):  # nan != nan
                return
        raise InputError(f"can't change {self.path} as it is laid out; give each member a table, such as [agents.NAME]")

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """The new text is written before the block, and takes the file's place only if the block succeeds."""
        text = self._text.replace("\n", "\r\n") if b"\r\n" in self._saved else self._text
        data = text.encode("utf-8-sig" if self._saved.startswith(codecs.BOM_UTF8) else "utf-8")
        if data == self._saved:
            yield
            return
        with whole_file(self.path, self._mode) as file:
            file.write(data)
            file.flush()
            yield


def _edited(text: str, changes: Mapping[str, Any], table: tuple[str, ...]) -> str:
    document = tomlkit.parse(text if text.endswith("\n") or not text else text + "\n")
    if not table:
        document.update(changes)
        return document.as_string()

    section, name = table
    members = document.get(section, {})
    if name in members:
        members[name].update(changes)
    elif isinstance(members, InlineTable):
        members[name] = dict(changes)
    else:  # at the very end: anywhere else, it might come between a comment and the table that it is about
        return document.as_string() + "\n" + tomlkit.dumps({section: {name: changes}})
    return document.as_string()


def _without(text: str, section: str, name: str) -> str:
    """Comments stay: to a parser, those above the next table are the end of this one."""
    document = tomlkit.parse(text)
    members: Any = document[section]
    if isinstance(members[name], InlineTable):
        del members[name]
        if not members:
            del document[section]
        return document.as_string()

    for key in list(members[name]):
        del members[name][key]
    header = rf"""(?m)^ *\[ *{section} *\. *(["']?){re.escape(name)}\1 *\].*\n*"""
    return re.sub(header, "", document.as_string())


def _sorted(value: Any) -> Any:
    return {key: _sorted(value[key]) for key in sorted(value)} if isinstance(value, dict) else value
