"""Measure what supervision costs, and print each figure against its target."""

import argparse
import importlib
import os
import platform
import sys
import traceback

NAMES = (
    "replay",
    "scope",
    "start_up",
    "wrapping",
    "events",
    "real_agent",
    "quiet",
    "scaling",
    "memory",
    "batch_scale",
    "results",
    "morning",
    "commands",
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--npm", metavar="DIR", help="where real_agent installs Claude Code")
    options = parser.parse_args()
    names = options.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    if "real_agent" in names and not options.npm:
        parser.error("real_agent needs --npm DIR")

    print(
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()},"
        f" {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    )
    failed = False
    for name in names:
        print(f"\n{name}", flush=True)
        try:
            measure = importlib.import_module(f"benchmarks.{name}").measure
            for result in measure(options.npm) if name == "real_agent" else measure():
                label = {True: "met", False: "MISSED", None: ""}[result.met]
                target = f" (target: {result.target})" if result.target else ""
                print(f"  {label:7}{result.what}: {result.figures}{target}", flush=True)
                failed |= result.met is False
        except (Exception, SystemExit):  # the others are still worth having
            traceback.print_exc()
            print("  MISSED it could not be measured", flush=True)
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
