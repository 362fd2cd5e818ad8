"""python -m benchmarks [SECTION ...] [--only NAME ...]"""

import argparse
import time
from pathlib import Path

from benchmarks import machine
from benchmarks.sections import agreement, estimates, gamerman, peers, scale, wide
from benchmarks.tables import Options, write_into

SECTIONS = {
    "peers": peers,
    "scale": scale,
    "gamerman": gamerman,
    "wide": wide,
    "estimates": estimates,
    "agreement": agreement,
}
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="\n".join(
            f"{name}: {module.__doc__.splitlines()[0]}\n    {', '.join(module.NAMES)}"
            for name, module in SECTIONS.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="by default, all")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="parts of a section, as above")
    parser.add_argument("--postfit-only", action="store_true", help="leave out the peers")
    parser.add_argument("--patience", type=float, metavar="SECONDS", help="most for a peer's run")
    parser.add_argument("--write", action="store_true", help=f"put the tables into docs/{PAGE.name}")
    arguments = parser.parse_args()

    chosen = arguments.sections or list(SECTIONS)
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    if unknown := set(arguments.only) - {name for section in chosen for name in SECTIONS[section].NAMES}:
        parser.error(f"no such name in {' or '.join(chosen)}: {', '.join(sorted(unknown))}")
    if arguments.write and (arguments.only or arguments.postfit_only):
        parser.error("--write replaces a section's tables, so it needs the whole section")

    options = Options(arguments.only, arguments.postfit_only, arguments.patience)
    for section in chosen:
        if not any(map(options.wants, SECTIONS[section].NAMES)):
            continue
        start = time.monotonic()
        parts = [text for part in SECTIONS[section].run(options) if (text := str(part))]
        minutes = (time.monotonic() - start) / 60
        text = "\n\n".join(
            [*parts, f"`make bench ARGS={section}`: {minutes:.1f} minutes on {machine.describe()}."]
        )
        print(f"## {section}\n\n{text}\n", flush=True)
        if arguments.write:
            write_into(PAGE, section, text)


if __name__ == "__main__":
    main()
