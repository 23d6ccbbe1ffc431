"""Why a request gets no answer. Each message is for the person who made it."""

from saga_operator.kube.api import ApiError
from saga_operator.view.source import NoSuchRunError, SourceError


class UiError(Exception):
    # Of HTTP.
    status = 500
    # Of its page, if the status does not tell.
    heading: str | None = None


class InvalidError(UiError):
    status = 400


class SignedOutError(UiError):
    status = 401


class ForbiddenError(UiError):
    status = 403


class NotFoundError(UiError):
    status = 404


class ConflictError(UiError):
    status = 409


class WrongHostError(UiError):
    status = 421


class TooLargeError(UiError):
    status = 413


class WrongTypeError(UiError):
    status = 415


class UnavailableError(UiError):
    """The API server, the archive or the identity provider is away."""

    status = 503


class ArchiveAwayError(UnavailableError):
    heading = "The archive is away"


class ProviderAwayError(UnavailableError):
    heading = "Signing in is not possible now"


def explained(error: ApiError | SourceError) -> UiError:
    if isinstance(error, SourceError):
        return (NotFoundError if isinstance(error, NoSuchRunError) else UnavailableError)(str(error))
    if error.status == 401:
        return UnavailableError("the cluster does not accept the credentials that `saga ui` was started with")
    if error.status == 404 and not error.details:
        return UnavailableError("this cluster does not serve sagas; is saga-operator installed?")
    if error.invalid:
        return InvalidError(error.message)
    if kind := {403: ForbiddenError, 404: NotFoundError, 409: ConflictError}.get(error.status):
        return kind(error.message)
    return UnavailableError(f"the cluster is away: {error.message}")
