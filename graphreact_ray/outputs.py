"""The files that commands write for people. One replaces a file only if it is just as that command left it.

A hidden note beside the file holds the command's name and the file's digest, so this works from any run and machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder, Location


@dataclass(frozen=True)
class Output:
    folder: Folder
    name: str
    command: str

    @classmethod
    def at(cls, location: Location, command: str) -> "Output":
        return cls(*Folder.of_file(location), command)

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"

    def has_ending(self, *endings: str) -> bool:
        return self.name.lower().endswith(endings)

    @property
    def is_free(self) -> bool:
        return self._present() in [None, *self._noted()]

    def check(self) -> str | None:
        """Returns the digest of what may be replaced. Call it early too, before the work of making the content."""
        present = self._present()
        if present not in [None, *self._noted()]:
            state = "has been changed since `{}` wrote it" if self._noted() else "is there, and `{}` did not write it"
            raise InputError(f"{self} {state.format(self.command)}. Move or delete it, or give --out another name.")
        return present

    def release(self) -> None:
        """Let the file be replaced as it is now, since all that it holds is kept elsewhere."""
        self._note(self._present())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """The note comes first and names both contents, so that a kill between the two writes blocks nothing."""
        with self.folder.writing(self.name) as path:
            yield path
            self._note(self.check(), Folder(path.parent).digest(path.name))

    def write_text(self, text: str, encoding: str = "utf-8") -> None:
        with self.writing() as path:
            path.write_text(text, encoding=encoding, newline="")

    @property
    def _note_name(self) -> str:
        return f".{self.name}.graphreact"

    def _present(self) -> str | None:
        """The digest of what is there. An empty file has nothing to lose."""
        if (self.folder / self.name).is_folder():
            raise InputError(f"{self} is a folder. Give --out the name of a file.")
        is_there = self.folder.exists(self.name) and self.folder.size(self.name)
        return self.folder.digest(self.name) if is_there else None

    def _noted(self) -> list[str]:
        has_note = self.folder.exists(self._note_name)
        command, *digests = self.folder.read_bytes(self._note_name).decode("latin-1").split(" ") if has_note else [""]
        return digests if command == self.command else []

    def _note(self, *digests: str | None) -> None:
        self.folder.write_text(self._note_name, " ".join([self.command, *filter(None, digests)]))
