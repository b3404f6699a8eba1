"""What reluc records in an ONNX file beside its graph: one JSON object, in the file's metadata."""

import json
from typing import Any, TypedDict

from reluc_runtime.base.box import BoxJson
from reluc_runtime.base.errors import Error
from reluc_runtime.reach import ReachJson

METADATA_KEY = "reluc"
METADATA_VERSION = 1


class Digests(TypedDict):
    """SHA-256 digests, in hexadecimal."""

    source: str  # Of the envelope that was exported.
    file: str  # Of every byte of the file, with these very digits all 0.
    data: dict[str, str]  # Of each data file, by its name.


class FileMetadata(TypedDict, total=False):
    """Anyone else's file has none of these. What `parse_metadata` leaves unchecked is for its reader to check."""

    version: int
    input_names: list[str] | None
    output_names: list[str] | None
    actions: list[str] | None  # The action of each piece, in a policy that has a winner output.
    domain: BoxJson
    widest: int  # The most values that one tensor holds for one point.
    reach: ReachJson  # How far out a file with an open domain can be trusted. Release 0.1.0 wrote none.
    error: Any  # The envelope's error budget, as raw JSON.
    report: dict[str, Any]  # The report of the export, as raw JSON.
    digests: Digests  # Release 0.1.0 wrote none.


def parse_metadata(text: str | None) -> FileMetadata:
    """The entry under METADATA_KEY; empty if there is no entry."""
    if not text:
        return {}
    try:
        metadata: FileMetadata = json.loads(text)
        if metadata["version"] > METADATA_VERSION:
            raise Error(f"the model's metadata has version {metadata['version']}; upgrade reluc to open it")
        metadata["widest"] = int(metadata["widest"])
        if _is_well_formed(metadata):
            return metadata
    except Error:
        raise
    except (ValueError, RecursionError, KeyError, TypeError, OverflowError):
        pass
    raise Error("the model's reluc metadata is damaged; export it again")


def _is_well_formed(metadata: FileMetadata) -> bool:
    for names in (metadata["input_names"], metadata["output_names"], metadata["actions"]):
        if not all(isinstance(name, str) for name in names or []):
            return False
    if "digests" in metadata and not _are_well_formed(metadata["digests"]):
        return False
    if "reach" in metadata and not ReachJson.__required_keys__ <= set(metadata["reach"]):
        return False
    return "domain" in metadata and isinstance(metadata.get("report", {}), dict)


def _are_well_formed(digests: Digests) -> bool:
    return isinstance(digests["source"], str) and isinstance(digests["file"], str) and isinstance(digests["data"], dict)
