//! Questions put to the state, and their answers.

use super::Subtree;
use crate::model::{Acl, Data, Error, Path, Quota, Stat};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// Gives [`Answer::Data`].
    Data(Path),
    /// Gives [`Answer::Stat`], or `NoNode`.
    Stat(Path),
    /// Gives [`Answer::Acl`].
    Acl(Path),
    /// Gives [`Answer::Subtree`], for listing children or descendants.
    Subtree(Path),
    /// Gives [`Answer::Quota`].
    Quota(Path),
    /// Gives [`Answer::Paths`]: the session's ephemerals whose paths start with this text.
    Ephemerals { prefix: String },
    /// Gives [`Answer::Multi`]: several reads at one zxid, each of which may fail alone.
    Multi(Vec<Read>),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Data(Data, Stat),
    Stat(Stat),
    Acl(Acl, Stat),
    /// An unchanging view that cost nothing to take. The work of walking it falls on whoever asked.
    Subtree(Subtree),
    /// A subtree's limits, and how much it holds.
    Quota {
        quota: Quota,
        nodes: u64,
        bytes: u64,
    },
    Paths(Vec<Path>),
    Multi(Vec<Result<Answer, Error>>),
}
