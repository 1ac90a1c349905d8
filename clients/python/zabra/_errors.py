"""An exception for each reason that a server gives."""


class ZabraError(Exception):
    """A call failed. Only after `OutcomeUnknown` can a write still have happened."""

    reason: str = ""
    """The server's name for it, such as `NO_NODE`."""

    def __init__(self, message: str, metadata: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.metadata = metadata or {}
        """The particulars, such as `expected` and `actual` for `BadVersion`."""

    @property
    def path(self) -> str | None:
        """The node that it is about."""
        return self.metadata.get("path")

    @property
    def step(self) -> int | None:
        """The index of the step at which a transaction failed."""
        return int(self.metadata["step"]) if "step" in self.metadata else None


class Closed(ZabraError):
    """The client, the watch or the cache has been closed."""


class Forked(ZabraError):
    """The object was made before this process was forked. Connect again in this process."""


class BadPath(ZabraError):
    """The path is not a valid one."""

    reason = "BAD_PATH"


class BadRequest(ZabraError):
    """The request, or a setting, is not a valid one."""

    reason = "BAD_REQUEST"


class NoNode(ZabraError):
    """The node does not exist."""

    reason = "NO_NODE"


class NoParent(ZabraError):
    """The node's parent does not exist."""

    reason = "NO_PARENT"


class NodeExists(ZabraError):
    """The node already exists."""

    reason = "NODE_EXISTS"


class NotEmpty(ZabraError):
    """The node has children."""

    reason = "NOT_EMPTY"


class BadVersion(ZabraError):
    """The node is not at the version that was given."""

    reason = "BAD_VERSION"


class EphemeralParent(ZabraError):
    """An ephemeral node cannot have children."""

    reason = "EPHEMERAL_PARENT"


class NoAuth(ZabraError):
    """The node's ACL does not allow this."""

    reason = "NO_AUTH"


class NotSuperUser(ZabraError):
    """This needs the super user."""

    reason = "NOT_SUPER_USER"


class InvalidAcl(ZabraError):
    """The ACL is not a valid one."""

    reason = "INVALID_ACL"


class AuthFailed(ZabraError):
    """The login was refused."""

    reason = "AUTH_FAILED"


class QuotaExceeded(ZabraError):
    """This would exceed a subtree's quota."""

    reason = "QUOTA_EXCEEDED"


class OverLimit(ZabraError):
    """The request exceeds one of the server's limits."""

    reason = "OVER_LIMIT"


class NoSession(ZabraError):
    """This needs a session."""

    reason = "NO_SESSION"


class SessionExpired(ZabraError):
    """The session has ended, with its ephemeral nodes and locks. Connect again."""

    reason = "SESSION_EXPIRED"


class SessionMoved(ZabraError):
    """The session has moved to another connection."""

    reason = "SESSION_MOVED"


class LockLost(ZabraError):
    """The lock may have passed to someone else."""

    reason = "LOCK_LOST"


class RequestIdReused(ZabraError):
    """The request id was already used for a different request."""

    reason = "REQUEST_ID_REUSED"


class HistoryGone(ZabraError):
    """No server still has the changes that the watch needs. Read again, and watch from there."""

    reason = "HISTORY_GONE"


class ZxidNotReached(ZabraError):
    """The zxid is not of this ensemble's history. Read again, and watch from there."""

    reason = "ZXID_NOT_REACHED"


class TooSlow(ZabraError):
    """The client read too slowly, and was cut off."""

    reason = "TOO_SLOW"


class BadMembership(ZabraError):
    """The change of members was refused."""

    reason = "BAD_MEMBERSHIP"


class WouldLoseQuorum(ZabraError):
    """The change of members would lose the quorum."""

    reason = "WOULD_LOSE_QUORUM"


class DiskFull(ZabraError):
    """The servers' disks are nearly full, so the tree cannot grow. Reads, deletes and locks still work."""

    reason = "DISK_FULL"


class MemoryFull(ZabraError):
    """The tree has all the memory that it may, so it cannot grow."""

    reason = "MEMORY_FULL"


class Unavailable(ZabraError):
    """No server could serve the call within the client's patience. A write has had no effect."""

    reason = "UNAVAILABLE"


class NoQuorum(Unavailable):
    """The servers could be reached, but they have no majority."""

    reason = "NO_QUORUM"


class OutcomeUnknown(ZabraError):
    """The write may or may not take effect."""

    reason = "OUTCOME_UNKNOWN"


_BY_REASON = {error.reason: error for error in ZabraError.__subclasses__() + [NoQuorum]}


def from_reason(reason: str, message: str, metadata: dict[str, str]) -> ZabraError:
    error = _BY_REASON.get(reason, ZabraError)(message, metadata)
    error.reason = reason
    return error
