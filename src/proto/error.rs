//! Errors on the wire: a status code, a reason that programs test, and the particulars.

use std::{collections::HashMap, str::FromStr};

use tonic::{Code, Status, metadata::MetadataValue};
use tonic_types::{ErrorDetails, StatusExt};

use super::wire;
use crate::model::Error;

const DOMAIN: &str = "zabra";
/// The trailer that repeats a status's reason, for clients that cannot easily decode its details.
const REASON_KEY: &str = "zabra-reason";

/// A status travels in trailers, of which some clients accept only 8 KiB, and a path may be longer.
const MAX_STATUS_TEXT_BYTES: usize = 600;

type Metadata = HashMap<String, String>;

/// Gives each error its reason and its code, and names its fields as the metadata does.
macro_rules! reasons {
    ($($reason:literal, $code:ident: $variant:ident $(($only:ident))? $({ $($field:ident),* })?;)*) => {
        pub const REASONS: &[&str] = &[$($reason),*];

        /// The name by which programs know an error.
        pub fn reason_of(error: &Error) -> &'static str {
            match error {
                $(Error::$variant { .. } => $reason,)*
                Error::Step { cause, .. } => reason_of(cause),
            }
        }

        fn describe(error: &Error) -> (&'static str, Code, Metadata) {
            match error {
                $(Error::$variant $(($only))? $({ $($field),* })? => {
                    let fields = [
                        $((stringify!($only).into(), $only.to_string()))?
                        $($((stringify!($field).into(), $field.to_string())),*)?
                    ];
                    ($reason, Code::$code, fields.into())
                })*
                Error::Step { index, cause } => {
                    let (reason, code, mut metadata) = describe(cause);
                    metadata.insert("step".into(), index.to_string());
                    (reason, code, metadata)
                }
            }
        }

        fn rebuild(reason: &str, metadata: &Metadata) -> Option<Error> {
            let error = match reason {
                $($reason => Error::$variant
                    $((field(metadata, stringify!($only))?))?
                    $({ $($field: field(metadata, stringify!($field))?),* })?,)*
                _ => return None,
            };
            Some(match field(metadata, "step") {
                Some(index) => Error::Step { index, cause: Box::new(error) },
                None => error,
            })
        }
    };
}

reasons! {
    "BAD_PATH", InvalidArgument: BadPath(detail);
    "BAD_REQUEST", InvalidArgument: BadRequest(detail);
    "NO_NODE", NotFound: NoNode(path);
    "NO_PARENT", NotFound: NoParent(path);
    "NODE_EXISTS", AlreadyExists: NodeExists(path);
    "NOT_EMPTY", FailedPrecondition: NotEmpty(path);
    "BAD_VERSION", Aborted: BadVersion { path, expected, actual };
    "EPHEMERAL_PARENT", FailedPrecondition: EphemeralParent(path);
    "NO_AUTH", PermissionDenied: NoAuth(path);
    "NOT_SUPER_USER", PermissionDenied: NotSuperUser;
    "INVALID_ACL", InvalidArgument: InvalidAcl(detail);
    "AUTH_FAILED", Unauthenticated: AuthFailed(detail);
    "QUOTA_EXCEEDED", ResourceExhausted: QuotaExceeded(path);
    "OVER_LIMIT", InvalidArgument: OverLimit { what, limit };
    "NO_SESSION", FailedPrecondition: NoSession;
    "SESSION_EXPIRED", FailedPrecondition: SessionExpired;
    "SESSION_MOVED", Aborted: SessionMoved;
    "LOCK_LOST", Aborted: LockLost(path);
    "REQUEST_ID_REUSED", InvalidArgument: RequestIdReused;
    "NO_WATCHER", NotFound: NoWatcher(path);
    "HISTORY_GONE", OutOfRange: HistoryGone { oldest };
    "ZXID_NOT_REACHED", OutOfRange: ZxidNotReached { zxid, last };
    "TOO_SLOW", ResourceExhausted: TooSlow;
    "BAD_MEMBERSHIP", InvalidArgument: BadMembership(detail);
    "WOULD_LOSE_QUORUM", FailedPrecondition: WouldLoseQuorum(detail);
    "DISK_FULL", ResourceExhausted: DiskFull;
    "MEMORY_FULL", ResourceExhausted: MemoryFull;
    "READ_ONLY", FailedPrecondition: ReadOnly;
    "NO_QUORUM", Unavailable: NoQuorum;
    "UNAVAILABLE", Unavailable: Unavailable(detail);
    // Not `Unavailable`, which proxies and libraries repeat whether or not there is a request id.
    "OUTCOME_UNKNOWN", Unknown: OutcomeUnknown;
}

impl Error {
    /// The name by which other languages know it, such as `NO_NODE`. A transaction has that of its failed step.
    pub fn reason(&self) -> &'static str {
        reason_of(self)
    }

    /// Its particulars, such as `path`, under the names that the gRPC API gives them.
    pub fn metadata(&self) -> HashMap<String, String> {
        describe(self).2
    }
}

fn field<T: FromStr>(metadata: &Metadata, name: &str) -> Option<T> {
    metadata.get(name)?.parse().ok()
}

impl From<Error> for wire::Error {
    fn from(error: Error) -> wire::Error {
        let (reason, _, metadata) = describe(&error);
        wire::Error { reason: reason.into(), message: error.to_string(), metadata }
    }
}

impl From<wire::Error> for Error {
    fn from(error: wire::Error) -> Error {
        rebuild(&error.reason, &error.metadata).unwrap_or(Error::BadRequest(error.message))
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        status_with(&error, error.to_string(), None)
    }
}

/// The status for `error`, with a message of the caller's and perhaps one more item of metadata.
pub fn status_with(error: &Error, message: String, extra: Option<(&str, String)>) -> Status {
    let (reason, code, mut metadata) = describe(error);
    metadata.extend(extra.map(|(name, value)| (name.into(), value)));
    metadata.values_mut().for_each(|value| *value = shorten(value));
    let details = ErrorDetails::with_error_info(reason, DOMAIN, metadata);
    let mut status = Status::with_error_details(code, shorten(&message), details);
    status.metadata_mut().insert(REASON_KEY, MetadataValue::from_static(reason));
    status
}

/// Cuts the middle out of a long text. A path stays a path.
fn shorten(text: &str) -> String {
    if text.len() <= MAX_STATUS_TEXT_BYTES {
        return text.into();
    }
    let head = text.floor_char_boundary(MAX_STATUS_TEXT_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_STATUS_TEXT_BYTES / 2);
    [&text[..head], "...", &text[tail..]].concat()
}

/// The error that a server reported, or `None` if the status came from the transport.
pub fn error_from_status(status: &Status) -> Option<Error> {
    let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
    let error =
        wire::Error { reason: info.reason, message: status.message().into(), metadata: info.metadata };
    Some(error.into())
}

/// The words of the innermost cause. Those of the layers around it say only that a transport failed.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<Status>()) {
        (Some(cause), _) => root_cause(cause),
        (None, Some(status)) => status.message().into(),
        (None, None) => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Path, Zxid};

    #[test]
    fn errors_cross_the_wire_with_their_types() {
        let path = Path::new("/a/é").unwrap();
        let stale = Error::BadVersion { path: path.clone(), expected: -2, actual: 7 };
        for (error, code) in [
            (Error::NoQuorum, Code::Unavailable),
            (Error::NoParent(path), Code::NotFound),
            (Error::InvalidAcl("it is empty".into()), Code::InvalidArgument),
            (Error::HistoryGone { oldest: Zxid(0x2_0000_0009) }, Code::OutOfRange),
            (Error::ZxidNotReached { zxid: Zxid(u64::MAX), last: Zxid(7) }, Code::OutOfRange),
            (Error::over_limit("a value", 9), Code::InvalidArgument),
            (stale.clone(), Code::Aborted),
            (Error::Step { index: 3, cause: Box::new(stale) }, Code::Aborted),
        ] {
            let status = Status::from(error.clone());
            assert_eq!((status.code(), status.message()), (code, &*error.to_string()));
            assert_eq!(error_from_status(&status).as_ref(), Some(&error));
            assert_eq!(status.metadata().get(REASON_KEY).unwrap(), error.reason());
            assert_eq!(Error::from(wire::Error::from(error.clone())), error);
        }
        assert_eq!(error_from_status(&Status::unavailable("connection refused")), None);
    }

    #[test]
    fn the_longest_path_leaves_a_status_that_any_client_accepts() {
        let path = Path::new(&format!("/{}", "é".repeat(Path::MAX_BYTES / 2 - 1))).unwrap();
        let status = Status::from(Error::NoNode(path));
        assert!(status.message().ends_with("does not exist"));
        assert!(matches!(error_from_status(&status), Some(Error::NoNode(_))));
        let headers = status.into_http::<()>().into_parts().0.headers;
        assert!(headers.values().map(|value| value.len()).sum::<usize>() < 6 << 10);
    }
}
