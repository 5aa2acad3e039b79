"""`list_files` and `write_file`."""

from typing import Annotated

from pydantic import Field

from fleet.files.listing import describe_file, fitting, size_of
from fleet.tools.definition import ToolContext

_LISTING_CHARS = 11_600
_Offset = Annotated[int, Field(ge=0)]


def list_files(context: ToolContext, path: str = ".", offset: _Offset = 0) -> str:
    """List the files in the workspace and its subfolders, with their sizes. The shallowest come first.

    Args:
        path: A folder, relative to the workspace.
        offset: How many files to skip, to go on with a long list.
    """
    workspace = context.workspace
    files = (file for number, file in enumerate(workspace.walk(path, to_read=False)) if number >= offset)
    lines, is_whole = fitting((describe_file(workspace.name(file), size_of(file)) for file in files), _LISTING_CHARS)
    if not is_whole:
        lines.append(f"[There are more. Call list_files with offset={offset + len(lines)}, or on a subfolder.]")
    return "\n".join(lines) or ("There are no more files." if offset else "There are no files.")


def write_file(path: str, text: str, context: ToolContext) -> str:
    """Write a text file in the workspace. It becomes one of the run's files.

    A file can be replaced only if this task wrote it, or a task that this one depends on.

    Args:
        path: The file, relative to the workspace. Folders are made as needed.
        text: Its whole content.
    """
    data = text.encode(errors="replace")
    return f"Wrote {describe_file(context.workspace.write(path, data), len(data))}."
