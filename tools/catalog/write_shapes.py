"""Write the catalogue's models in their true shapes, with holes for weights.

Tests plan these files, to learn which kernels users would get.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from tools.catalog.footprints import entries, model_of, write_sparse


def main() -> None:
    known = {entry["id"]: entry for entry in entries()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: all")
    args = parser.parse_args()
    for name in args.ids or known:
        write_sparse(args.folder / f"{name}.gguf", model_of(known[name]), known[name]["quants"][0])


if __name__ == "__main__":
    main()
