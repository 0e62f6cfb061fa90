"""The scheduling metadata of a job for the Estimator or Truncation."""

from msgspec import Struct, field


class JobTicket(Struct, frozen=True):
    job_id: str = field(name="job_id", default="")
    department: str = field(name="department", default="")
    app: str = field(name="app", default="")


class JobHeader(Struct, frozen=True):
    """Decodes only the `ticket` of any job, which leaves a queued job's text uncopied."""

    ticket: JobTicket = field(name="ticket", default=JobTicket())
