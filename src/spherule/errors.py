"""Every error that spherule raises on purpose.

Callers branch on `code`, so only a message may be reworded. A message names the cause, the row or
field, and the way out.
"""

from typing import ClassVar


class SpheruleError(Exception):
    code: ClassVar[str]


class InputError(SpheruleError, ValueError):
    """The caller can mend it by sending something else."""


class InvalidOptionError(InputError):
    code = "invalid_option"


class InvalidRowsError(InputError):
    code = "invalid_rows"


class InvalidDocumentError(InputError):
    code = "invalid_document"


class UnreadableFileError(InputError):
    code = "unreadable_file"


class UnsupportedFormatError(InputError):
    code = "unsupported_format"


class NoTermsError(InputError):
    code = "no_terms"


class TooFewRowsError(InputError):
    code = "too_few_rows"


class LimitExceededError(InputError):
    code = "limit_exceeded"


class DeviceUnavailableError(SpheruleError):
    code = "device_unavailable"
