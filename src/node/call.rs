//! Typed calls: each request that a front end can make, with the type of its reply.
//!
//! The replica has one [`Call`] type and one [`Reply`] type. The table below is the only place that
//! knows which reply answers which call.

use crate::{
    model::{self, Acl, Data, Error, Op, OpResult, Password, Path, Quota, SessionId, Stat},
    replica::{Call, Freshness, Reply},
    state::{Answer, Command, Outcome, Read, RetryKey, RosterChange, Subtree},
};

pub trait TypedCall: Into<Call> {
    type Reply;

    /// Takes this call's reply out of what the replica answered it with.
    fn reply(reply: Reply) -> Self::Reply;
}

/// A bare call, such as a sync or the start of a watch, only succeeds or fails.
impl TypedCall for Call {
    type Reply = ();

    fn reply(_: Reply) {}
}

/// Each entry gives a request's fields, its reply type, the call that it makes, and the reply to that.
macro_rules! typed_calls {
    ($($(#[$doc:meta])* $name:ident($($field:ident: $type:ty),*) -> $reply:ty { $call:expr, $pattern:pat => $value:expr })*) => {$(
        $(#[$doc])*
        pub struct $name($(pub $type),*);

        impl From<$name> for Call {
            fn from($name($($field),*): $name) -> Call {
                $call
            }
        }

        impl TypedCall for $name {
            type Reply = $reply;

            fn reply(reply: Reply) -> $reply {
                let $pattern = reply else { unreachable!("the replica answers each call in kind") };
                $value
            }
        }
    )*};
}

typed_calls! {
    Get(path: Path, mode: ReadMode) -> (Data, Stat) {
        mode.call(Read::Data(path)), Reply::Read(Answer::Data(data, stat)) => (data, stat)
    }
    GetStat(path: Path, mode: ReadMode) -> Stat {
        mode.call(Read::Stat(path)), Reply::Read(Answer::Stat(stat)) => stat
    }
    GetAcl(path: Path, mode: ReadMode) -> (Acl, Stat) {
        mode.call(Read::Acl(path)), Reply::Read(Answer::Acl(acl, stat)) => (acl, stat)
    }
    /// Gives the quota, and the nodes and bytes that the subtree holds.
    GetQuota(path: Path, mode: ReadMode) -> (Quota, u64, u64) {
        mode.call(Read::Quota(path)),
        Reply::Read(Answer::Quota { quota, nodes, bytes }) => (quota, nodes, bytes)
    }
    GetSubtree(path: Path, mode: ReadMode) -> Subtree {
        mode.call(Read::Subtree(path)), Reply::Read(Answer::Subtree(subtree)) => subtree
    }
    GetEphemerals(prefix: String) -> Vec<Path> {
        ReadMode::Local.call(Read::Ephemerals { prefix }), Reply::Read(Answer::Paths(paths)) => paths
    }
    GetMany(paths: Vec<Path>, mode: ReadMode) -> Vec<Result<(Data, Stat), Error>> {
        mode.call(Read::Multi(paths.into_iter().map(Read::Data).collect())),
        Reply::Read(Answer::Multi(answers)) => {
            answers.into_iter().map(|answer| answer.map(Reply::Read).map(Get::reply)).collect()
        }
    }
    /// Gives what each of the reads would give alone, for that read's own `reply` to take apart.
    MultiRead(reads: Vec<Read>) -> Vec<Result<Answer, Error>> {
        ReadMode::Local.call(Read::Multi(reads)), Reply::Read(Answer::Multi(answers)) => answers
    }

    Write(op: Op, retry: Option<RetryKey>) -> OpResult {
        Call::Write { command: Command::Op(op), retry }, Reply::Written(Outcome::Op(result)) => result
    }
    Create(node: model::Create, retry: Option<RetryKey>) -> (Path, Stat) {
        Write(Op::Create(node), retry).into(),
        Reply::Written(Outcome::Op(OpResult::Created { path, stat })) => (path, stat)
    }
    Multi(ops: Vec<Op>, retry: Option<RetryKey>) -> Vec<OpResult> {
        Call::Write { command: Command::Multi(ops), retry },
        Reply::Written(Outcome::Multi(results)) => results
    }
    Reconfigure(change: RosterChange, retry: Option<RetryKey>) -> (Data, Stat) {
        Call::Write { command: Command::Reconfigure(change), retry },
        Reply::Written(Outcome::Reconfigured { data, stat }) => (data, stat)
    }

    /// Opens or resumes a session. Like a join, it gives the timeout that was granted, in milliseconds.
    OpenSession(resumed: Option<(SessionId, Password)>, timeout_ms: u32) -> (SessionId, Password, u32) {
        Call::Write { command: open_or_resume(resumed, timeout_ms), retry: None },
        Reply::Written(Outcome::Session { attachment, password, timeout_ms }) => {
            (attachment.id, password, timeout_ms)
        }
    }
    JoinSession(id: SessionId, password: Password) -> u32 {
        Call::Join { id, password }, Reply::Joined { timeout_ms } => timeout_ms
    }
}

pub const CLOSE_SESSION: Call = Call::Write { command: Command::CloseSession, retry: None };

/// How fresh a read is, and whether it arms one of ZooKeeper's watches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadMode {
    Linearizable,
    Local,
    LocalWithWatch,
}

impl ReadMode {
    pub fn local_if(local: bool) -> ReadMode {
        if local { ReadMode::Local } else { ReadMode::Linearizable }
    }

    fn call(self, read: Read) -> Call {
        let freshness =
            if self == ReadMode::Linearizable { Freshness::Linearizable } else { Freshness::Local };
        Call::Read { read, freshness, watch: self == ReadMode::LocalWithWatch }
    }
}

/// The retry key for a client's request id, which is empty if it gave none.
pub fn retry_key(request_id: String) -> Option<RetryKey> {
    (!request_id.is_empty()).then_some(RetryKey::RequestId(request_id))
}

fn open_or_resume(resumed: Option<(SessionId, Password)>, timeout_ms: u32) -> Command {
    if let Some((id, password)) = resumed {
        return Command::ResumeSession { id, password, timeout_ms };
    }
    let mut password = Password([0; 16]);
    getrandom::fill(&mut password.0).expect("the operating system gives random bytes");
    Command::OpenSession { password, timeout_ms }
}
