//! The replicated state.

mod caller;
mod change;
mod read;
mod txn;

pub use caller::Caller;
pub use change::Change;
pub use read::{Answer, Read};
pub use txn::{Attachment, Command, Origin, Outcome, RetryKey, RosterChange, Txn};

#[derive(Clone, Debug, Default)]
pub struct State {}

#[derive(Clone, Debug)]
pub struct Subtree {}
