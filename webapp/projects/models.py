"""Projects, with their members, invitations, API keys and audit log."""

from collections.abc import Collection

from django.contrib.auth.models import AbstractUser
from django.db import connection, models
from django.db.transaction import TransactionManagementError
from django.utils.crypto import salted_hmac

from learning.formats.masking import Masker
from webapp.projects.preferences import Preferences

# The first half of the key of each project's advisory lock.
_PROJECT_LOCKS = 0x74770001


class User(AbstractUser):
    """A superuser is an admin of every project."""

    # A hash of the OpenID provider and its name for this person.
    identity = models.CharField(max_length=64, null=True, unique=True)


def masker_of(project: int, kinds: Collection[str]) -> Masker:
    # The salt is part of the stored format.
    return Masker(kinds, salted_hmac("pseudonyms", str(project), algorithm="sha256").digest())


class Project(models.Model):
    name = models.SlugField(max_length=60, unique=True)
    stored_preferences = models.JSONField(default=dict)
    # The kinds of data that are masked before they are stored.
    masked = models.JSONField(default=list)
    retention_days = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    @property
    def preferences(self) -> Preferences:
        return Preferences.model_validate(self.stored_preferences)

    @property
    def masker(self) -> Masker:
        return masker_of(self.pk, self.masked)

    def user_key(self, user_id: str) -> str:
        """Return a hash by which an end user can be recognised without being named."""
        # The salt is part of the stored format.
        return salted_hmac("users", f"{self.pk} {user_id}", algorithm="sha256").hexdigest()[:20]

    def lock(self) -> None:
        """Make other writers to this project wait for the transaction's end, as SQLite does."""
        self._take_lock("pg_advisory_xact_lock")

    def lock_shared(self) -> None:
        """Make only `lock` wait. See `webapp.traces.claims` for the writers that share it."""
        self._take_lock("pg_advisory_xact_lock_shared")

    def _take_lock(self, function: str) -> None:
        # Writers that shared a row lock could keep `lock` waiting for ever. These locks queue.
        if connection.vendor != "postgresql":
            return
        if not connection.in_atomic_block:
            raise TransactionManagementError("A project can be locked only in a transaction.")
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {function}(%s, %s)", [_PROJECT_LOCKS, self.pk])


class Role(models.TextChoices):
    """Each role may do all that the ones before it may."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        """Say whether this role may do all that `other` may."""
        return Role.values.index(self) >= Role.values.index(other)


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE)
    role = models.CharField(max_length=20, choices=Role)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role")]


class Invitation(models.Model):
    """A link by which one person can join a project. It is deleted when it is used."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="invitations")
    invitee = models.CharField(max_length=150)
    role = models.CharField(max_length=20, choices=Role)
    sha256 = models.CharField(max_length=64, unique=True)
    invited_by = models.CharField(max_length=160)
    expires_at = models.DateTimeField()


class Scope(models.TextChoices):
    INGEST = "ingest"
    INFERENCE = "inference"
    READ = "read"
    ADMIN = "admin"


class ApiKey(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="keys")
    name = models.CharField(max_length=60)
    prefix = models.CharField(max_length=10)
    sha256 = models.CharField(max_length=64, unique=True)
    scopes = models.JSONField()
    # The maker's name in the audit log, which outlasts their membership.
    created_by = models.CharField(max_length=160, blank=True, db_default="")
    created_at = models.DateTimeField(auto_now_add=True)
    revoked_at = models.DateTimeField(null=True)

    @property
    def actor(self) -> str:
        """Return the key's name in the audit log."""
        return f"key {self.prefix}"


class InstallationKey(models.Model):
    """A key that creates projects and their keys. It opens none of a project's own routes."""

    name = models.CharField(max_length=60)
    prefix = models.CharField(max_length=12)
    sha256 = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    last_used_at = models.DateTimeField(null=True)
    # Audit logs belong to projects, so this row is the record of its own revocation.
    revoked_at = models.DateTimeField(null=True)
    revoked_by = models.CharField(max_length=160, blank=True)

    @property
    def actor(self) -> str:
        """Return the key's name in a project's audit log."""
        return f"installation key {self.prefix}"


class ErasedUser(models.Model):
    """An erased end user, whose earlier calls may still wait in a spool. It does not name them."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="erased_users")
    # A call that began after this moment is stored as usual.
    erased_at = models.DateTimeField()
    # The `Project.user_key` of each spelling of their id, and of each of their sessions.
    user_keys = models.JSONField()
    session_keys = models.JSONField()
    # How many of their calls have come from a spool since, and were dropped.
    late_calls = models.PositiveIntegerField(default=0)


class AuditEntry(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="audit_log")
    actor = models.CharField(max_length=160)
    action = models.CharField(max_length=60)
    details = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)
