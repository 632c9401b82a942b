"""The notebook cells that a recording has frames of. A cell is in no file, so the recording holds its source."""

from typing import NamedTuple

from perflat.recording.file import Recording

CELLS_TAG = b"CELL"


class Cell(NamedTuple):
    name: str
    source: str


def read_cells(recording: Recording) -> dict[str, Cell]:
    """By the file name that the cell's code has."""
    try:
        documents = recording.documents(CELLS_TAG)
        return {file: Cell(*map(str, cell)) for document in documents for file, cell in document.items()}
    except (AttributeError, TypeError):
        raise recording.damaged("its notebook cells are malformed") from None
