"""What each key may ask and see. No other module decides that."""

from enum import Enum

from spherule.errors import ForbiddenError
from spherule.service.serving.loaded_model import LoadedModel

QUERY_OPERATIONS = ("assign", "search")


class Role(Enum):
    FULL = "the API key, or any caller of a service that has no key"
    QUERY = "the query key, which must learn no stored text or metadata"

    def require_operation(self, operation: str | None) -> None:
        """`operation` names what a request asks of a model. None stands for any other request."""
        if self is Role.QUERY and operation not in QUERY_OPERATIONS:
            raise ForbiddenError("This key can only assign and search.")

    def require_stored_fields(self) -> None:
        """A search that includes stored fields shows them, and one that filters can probe them."""
        if self is Role.QUERY:
            raise ForbiddenError(
                "This key sees no stored text or metadata, so it can use neither include nor a "
                "filter."
            )

    def cluster_labels(self, model: LoadedModel) -> list[str]:
        """A label that a fit made can quote a document, so the query key gets only users' own."""
        return model.user_labels if self is Role.QUERY else model.cluster_labels
