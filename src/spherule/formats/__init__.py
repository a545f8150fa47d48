"""Turn users' files and JSON into validated documents, and tables back into files."""

from spherule.formats.documents import Documents, Fields, Kind
from spherule.formats.exports import WRITERS, Style, write_table
from spherule.formats.files import read
from spherule.formats.objects import from_objects, from_queries
from spherule.formats.readers.json import count_items, parse_json
from spherule.formats.readers.recognition import FORMATS
from spherule.formats.schema import Columns, Schema

__all__ = [
    "FORMATS",
    "WRITERS",
    "Columns",
    "Documents",
    "Fields",
    "Kind",
    "Schema",
    "Style",
    "count_items",
    "from_objects",
    "from_queries",
    "parse_json",
    "read",
    "write_table",
]
