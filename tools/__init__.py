"""Scripts for contributors. Run each from the project's root: `python3 -m tools.FOLDER.NAME`."""

from pathlib import Path

# In a GPU kit, this is the kit's folder.
PROJECT = Path(__file__).resolve().parent.parent
