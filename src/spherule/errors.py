"""Every error that spherule raises on purpose.

Callers branch on `code`, so only a message may be reworded. A message names the cause, the row or
field, and the way out.
"""

from typing import ClassVar


class SpheruleError(Exception):
    code: ClassVar[str]


class InputError(SpheruleError, ValueError):
    """The caller can fix this by sending something else."""


class InvalidOptionError(InputError):
    code = "invalid_option"


class InvalidRowsError(InputError):
    code = "invalid_rows"


class InvalidDocumentError(InputError):
    code = "invalid_document"


class InvalidFilterError(InputError):
    code = "invalid_filter"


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


class KeyReusedError(InputError):
    code = "idempotency_key_reused"


class AlreadyAppliedError(SpheruleError):
    code = "already_applied"


class NotFoundError(SpheruleError):
    code = "not_found"


class InUseError(SpheruleError):
    code = "in_use"


class SourceChangedError(SpheruleError):
    code = "source_changed"


class UnauthorizedError(SpheruleError):
    code = "unauthorized"


class ForbiddenError(SpheruleError):
    code = "forbidden"


class QueueFullError(SpheruleError):
    code = "queue_full"


class UnavailableError(SpheruleError):
    """A part of the service is out of reach, and the same request may succeed later."""

    code = "unavailable"


class DiskFullError(SpheruleError):
    code = "disk_full"


class OutOfMemoryError(SpheruleError):
    code = "out_of_memory"


class CanceledError(SpheruleError):
    code = "canceled"


class WorkerLostError(SpheruleError):
    code = "worker_lost"


class InternalError(SpheruleError):
    code = "internal_error"


class UnknownVersionError(SpheruleError):
    code = "unknown_version"


class InstallationError(SpheruleError):
    """The service cannot start as it is set up."""

    code = "bad_installation"


class BodyTooLargeError(LimitExceededError):
    code = "body_too_large"
