//! Every bound on what clients can make a server hold, and the permits that enforce them.

mod backlog;
mod budget;
mod clients;
mod large;
mod pool;

use std::time::Duration;

pub use backlog::{Backlog, Unread};
pub use budget::{Allowance, Budget, Charge, Footprint};
pub use clients::{ConnectionLimits, ServerLimits};
pub use large::{LargeRequest, LargeRequests};
pub use pool::{Permit, Pool};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The most that `maxValueBytes` can be.
pub const VALUE_CEILING_BYTES: usize = 64 * MIB;

/// The largest write, encoded: the largest value, and room for its path, ACL and caller.
pub const fn max_write_bytes(max_value_bytes: usize) -> usize {
    max_value_bytes + 3 * MIB
}

// The memory budget.

/// The least that `maxMemoryBytes` can be.
pub const LEAST_BUDGET_BYTES: usize = 160 * MIB;
/// What a busy server takes with an empty tree, mostly in the log's buffers.
const FIXED_BYTES: usize = 96 * MIB;

/// The part of a budget that the tree and the sessions may grow to. The rest is for clients' requests and
/// watches, the log in memory, and the old values that a snapshot keeps while it is being written.
pub fn max_state_bytes(budget_bytes: usize) -> u64 {
    (budget_bytes / 10 * 7).min((budget_bytes - FIXED_BYTES) / 100 * 78) as u64
}

/// That limit, with the reserve for locks and both kinds of retry window. A server has no room for a
/// larger state, and only peers with larger budgets give it one.
pub const fn state_capacity(max_state_bytes: u64) -> u64 {
    max_state_bytes + max_state_bytes / 5
}

/// While a member has nearly filled its budget, each server proposes no more than the whole of the
/// state's limit in this time.
pub const THROTTLED_REWRITE: Duration = Duration::from_secs(256);

/// A state of up to this size is kept while a snapshot arrives to replace it.
pub const DISCARD_BYTES: u64 = 8 << 20;

/// What an HTTP/2 stream can send before it is read. That is all it sends in a round trip, so a distant
/// client needs it large. A connection's [`STREAMS`] may hold it all, which is a sixteenth of the budget.
fn stream_window_bytes(budget_bytes: usize) -> usize {
    (budget_bytes / 16 / STREAMS as usize).clamp(64 * KIB, i32::MAX as usize / STREAMS as usize)
}

/// The most threads that serve clients. Each may be encoding a reply of [`MULTI_READ_BYTES`], which is
/// charged only afterwards, and all of those must fit in a sixteenth of the budget.
pub fn workers(budget_bytes: usize) -> usize {
    (budget_bytes / 16 / MULTI_READ_BYTES).max(1)
}

/// About what an idle connection, an HTTP/2 stream, a waiting request and a watch take, besides their text.
const CONNECTION_BYTES: usize = 16 * KIB;
pub const STREAM_BYTES: usize = 16 * KIB;
pub const REQUEST_BYTES: usize = 512;
pub const WATCH_BYTES: usize = 288;
/// About what TLS and HTTP each add to a connection.
pub const BUFFER_BYTES: usize = 32 * KIB;

// Connections.

/// File descriptors that clients may not have, because storage and peers must never run out.
const RESERVED_FILES: u64 = 256;
/// Lets all the clients of a dead server wait to be accepted at once.
pub const LISTEN_BACKLOG: u32 = 4096;
/// How long a client has for each step before it is served: to show which protocol it speaks, and to send
/// a connect request or an HTTP request's head.
pub const OPENING_DEADLINE: Duration = Duration::from_secs(10);
/// The longest connect request in ZooKeeper's protocol. A real one takes 45 bytes.
pub const CONNECT_REQUEST_BYTES: usize = KIB;
/// The streams of one HTTP/2 connection.
pub const STREAMS: u32 = 1024;
/// The largest HTTP/2 frame that a client may send.
pub const FRAME_BYTES: u32 = 64 << 10;
/// A connection's logins travel with each of its writes, so their number and size are bounded.
pub const LOGINS: usize = 32;
pub const LOGIN_ID_BYTES: usize = KIB;
/// The name that a client gives itself.
pub const CLIENT_NAME_BYTES: usize = 256;

// Requests.

/// How many requests, and how many bytes of them, a server works on at once. Its busy connections share
/// this window equally, so a client that floods it waits in its own socket and not in front of others.
pub const WINDOW_REQUESTS: usize = 1024;
pub const WINDOW_BYTES: usize = 2 * MIB;
/// No connection's share is smaller than this, so that it can still send requests in batches.
pub const LEAST_WINDOW_REQUESTS: usize = 32;
/// The unary gRPC calls that a server works on at once, besides one for each connection.
const UNARY_CALLS: usize = 256;
/// The longest request for gRPC's health or reflection service, which holds only a name.
pub const NAME_BYTES: usize = 4 * KIB;
/// What each item of a list in a request counts for, so that a short request with very many is large.
pub const ITEM_BYTES: usize = 64;

// Large requests and replies.

/// A request or reply of more than this is large.
pub const SMALL_BYTES: usize = 64 * KIB;
/// The large requests on one HTTP connection that are arriving or unanswered.
const LARGE_REQUESTS: usize = 8;
/// The memory for all the large requests that are arriving or waiting to be processed.
const ARRIVING_BYTES: usize = 64 * MIB;
/// While others wait for that memory, a sender must deliver one such part of its request in each period.
const PACE_PARTS: usize = 8;
const PACE_PERIOD: Duration = Duration::from_secs(2);
/// The large requests that a server works on at once. A larger one goes alone.
const PROCESSING_BYTES: usize = MIB;
/// A request stops counting against that after this long, since its client may never read the reply.
const PROCESSING_EXPIRY: Duration = Duration::from_millis(100);
/// The large unary replies that one HTTP connection's client has yet to take.
const LARGE_REPLIES: usize = 16;

// Replies.

/// About the most that is read or encoded in one go, and so the size of a message on a stream.
pub const BATCH_BYTES: usize = 256 * KIB;
/// While a ZooKeeper client is not reading, no request is taken from it behind this many unanswered ones.
/// Their replies keep values in memory that the tree has since dropped.
pub const UNREAD_REPLIES: usize = 32;
/// The size of a page of names. Most gRPC clients accept no message over 4 MiB.
pub const PAGE_BYTES: usize = MIB;
/// The longest reply to ZooKeeper's `multiRead`, in which a short request can name a large node many times.
pub const MULTI_READ_BYTES: usize = 32 * MIB;
/// The most events that a connection may have left unread when another comes.
const BACKLOG_BYTES: usize = 64 * MIB;
/// The backups, and the listings of a whole server, that are made at once. Each takes a thread.
const BACKUPS: usize = 8;
const LISTINGS: usize = 1;

// Writes and watches in the replica.

/// The most that the writes which a server has taken and not yet applied may hold. Each connection's
/// share keeps them far below it, unless clients hang up on their writes and send more.
pub fn waiting_write_bytes(budget: &Budget) -> usize {
    (budget.bytes() / 16).clamp(PROPOSED_BYTES, 256 * MIB)
}

/// The most that one server has on its way through the ensemble. This is what bounds the leader's
/// queues, and how long a newcomer's write can wait behind them.
pub const PROPOSED_BYTES: usize = 8 * MIB;
/// While the replica has more than this to apply, its server acks and commits no more of the log.
pub const UNAPPLIED_BYTES: u64 = 64 << 20;
/// A leader commits no more while its own disk has yet to write this much that is committed, besides
/// one write of the largest size. With [`PROPOSED_BYTES`] from each server, that bounds its queue for the disk.
pub const DISK_LAG_BYTES: usize = 32 * MIB;
/// While the tree may not grow, locks may still add this much to it.
pub const LOCK_RESERVE_BYTES: u64 = 4 << 20;
/// The most watches on one connection.
pub const MAX_WATCHES: usize = 2_000_000;
