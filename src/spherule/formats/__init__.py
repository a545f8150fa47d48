"""Turn users' files and JSON into validated documents, and tables back into files.

`files.read` is the pipeline: `containers` unwraps the file, one of the `readers` parses it,
`tables` gives its columns roles that agree with the corpus's `schema`, and `documents` validates.
"""

from spherule.formats.documents.batch import Documents, Fields, Kind
from spherule.formats.exports import WRITERS, Style, write_table
from spherule.formats.files import read
from spherule.formats.readers.dense import from_npy
from spherule.formats.readers.json import count_items, parse_json
from spherule.formats.readers.recognition import FORMATS
from spherule.formats.schema import Columns, Schema
from spherule.formats.tables.objects import from_objects, from_queries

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
    "from_npy",
    "from_objects",
    "from_queries",
    "parse_json",
    "read",
    "write_table",
]
