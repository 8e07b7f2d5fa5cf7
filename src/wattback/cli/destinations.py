"""The files that a command is asked to write: checked before its work, and written after it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from wattback.core.errors import InputError
from wattback.report import files
from wattback.report.table_folder import TableFolder


@dataclass(frozen=True)
class Destinations:
    """Where a command's page, policy file and tables go. Each may be None.

    Each `write_` method yields what to tell the user, and leaves no stale file if it fails.
    """

    page: Path | None
    policy: Path | None = None
    tables: TableFolder | None = None
    anonymise: bool = False

    def check(self, command: str, options: Mapping[str, Any], inputs: Sequence[object]) -> None:
        """Refuse an output that would cost the user a file, or that cannot be written."""
        files.refuse_inputs([self.page, self.policy], inputs)
        if self.page:
            files.refuse_foreign(self.page, files.is_page, "page")
        if self.policy:
            files.refuse_foreign(self.policy, files.is_policy, "policy file")
        paths = [self.page, self.policy]
        if self.tables:
            expected = self.tables.expected(command, options)
            self.tables.check(expected)
            paths += [self.tables.path, *expected]
        places = [p.resolve() for p in paths if p and not (p.is_char_device() or p.is_fifo())]
        if twice := next((place for place in places if places.count(place) > 1), None):
            raise InputError(f"{twice} is named for two outputs. Give each its own file.")

    def write_tables(self, tables: Mapping[str, pa.Table]) -> Iterator[str]:
        """Write the tables, and remove those of an earlier run that nobody has edited."""
        if self.tables:
            edited = self.tables.write(tables)
            yield f"The tables are in {self._named(self.tables.path, '--tables')}"
            for path in edited:
                yield f"{path.name} there is from an earlier run. It stays, since it was edited."

    def write_policy(self, text: str | None) -> Iterator[str]:
        """Write the policy file. If there is no policy, remove the one of an earlier run."""
        if not self.policy:
            return
        name = self._named(self.policy, "--policy-out")
        if text:
            _replace(self.policy, lambda: files.with_checksum(text), files.is_policy, "policy file")
            command = "wattback run" if self.anonymise else f"wattback run {self.policy}"
            yield (
                f"The policy is in {name}. `{command}` tries it on Slurm or Kubernetes, and "
                "changes nothing."
            )
        elif files.remove(self.policy, files.is_policy):
            yield f"There is no policy to run, so the earlier one in {name} was removed."
        else:
            yield f"There is no policy to run, so {name} was not written."

    def write_page(self, draw: Callable[[], str]) -> Iterator[str]:
        """Write the page that `draw` returns, which is called only if a page is wanted."""
        if self.page:
            _replace(self.page, draw, files.is_page, "page")
            yield f"The report is in {self._named(self.page, '--html')}"

    def _named(self, path: Path, option: str) -> str:
        return f"the place given as {option}" if self.anonymise else str(path)


def _replace(path: Path, text: Callable[[], str], is_ours: files.Recogniser, noun: str) -> None:
    files.refuse_foreign(path, is_ours, noun)  # again, since the work may have taken hours
    try:
        files.write_text(path, text())
    except Exception:
        files.remove(path, is_ours)
        raise
