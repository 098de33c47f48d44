"""The first code that a host runs. It reads our modules from stdin, and starts the relay.

Any Python 3 can parse this, so that one which is too old gets to say so.
"""

import __future__

import importlib
import importlib.machinery
import json
import sys
import zlib

OLDEST_PYTHON = (3, 9)


class Importer:
    """Imports from a table of sources. A name is a package's if another name begins with it."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> object:
        if name not in self._sources:
            return None
        is_package = any(other.startswith(name + ".") for other in self._sources)
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        name = vars(module)["__name__"]
        # An older Python could not evaluate our annotations, and has no need to.
        flags = __future__.annotations.compiler_flag
        exec(compile(self._sources[name], name, "exec", flags), vars(module))


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("its python3 is " + sys.version.split()[0] + ", and 3.9 or later is needed")
    if sys.platform != "linux":
        sys.exit("it runs " + sys.platform + ", and only Linux is supported over SSH")
    stdin = sys.stdin.buffer
    sources = json.loads(zlib.decompress(stdin.read(int(stdin.readline()))))
    sys.meta_path.insert(0, Importer(sources))  # type: ignore[arg-type]
    importlib.import_module("supervisor._os.host.relay").main(sources["supervisor._os.reaper"])


if __name__ == "__main__":
    main()
