"""What the client raises."""


class PostfitError(Exception):
    """The service refused a request. The message is the service's own, and names the cause."""

    def __init__(self, detail: str, status: int | None = None, type: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.type = type  # a stable name to branch on, such as urn:postfit:not-found


class JobFailed(PostfitError):
    """A job was accepted, and then failed or was cancelled."""

    job_id = ""


class Unreachable(PostfitError):
    """The service did not answer, in spite of retries."""


class ConvergenceWarning(UserWarning):
    """A fit's draws should not be trusted."""
