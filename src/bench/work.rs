//! The kinds of work, and the shape that each has by default.

use crate::model::Lifetime;

/// What to measure. One operation is one request, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Work {
    /// Set random keys
    Writes,
    /// Get random keys
    Reads,
    /// 90% reads and 10% writes
    Mixed,
    /// Create a node, and then delete it
    CreateDelete,
    /// Create SIZE new nodes (1,000,000)
    Load,
    /// Write alone through a failover, and time the gaps between acknowledgements
    Gap,
    /// Set SIZE keys in each transaction (10)
    Transactions,
    /// Get SIZE keys in each request (10)
    MultiReads,
    /// List a node with SIZE children (100,000)
    List,
    /// Make one change, and wait until SIZE watchers, each with its own connection, have it (10,000)
    FanOut,
    /// Make SIZE changes in a subtree, and wait until every connection's watch has them (1,000)
    RecursiveWatch,
    /// Take and release a lock that has SIZE contenders (10)
    Lock,
    /// Connect, open a session and close it, SIZE at a time (10)
    Sessions,
    /// Open a session, create SIZE ephemeral nodes and close it (1,000)
    Ephemerals,
    /// The mix, on nodes whose ACL has SIZE entries, of which the last one matches (10)
    Acl,
    /// The mix, on nodes that are SIZE levels down (50)
    Deep,
    /// Make SIZE TTL nodes due at once, and wait until they have all been deleted (100,000)
    TtlSweep,
    /// The same, with containers (100,000)
    ContainerSweep,
}

impl Work {
    /// `None` if SIZE means nothing for this work.
    pub fn default_size(self) -> Option<usize> {
        match self {
            Work::Writes | Work::Reads | Work::Mixed | Work::CreateDelete | Work::Gap => None,
            Work::Load => Some(1_000_000),
            Work::List | Work::TtlSweep | Work::ContainerSweep => Some(100_000),
            Work::FanOut => Some(10_000),
            Work::RecursiveWatch | Work::Ephemerals => Some(1000),
            Work::Transactions | Work::MultiReads | Work::Lock | Work::Sessions | Work::Acl => Some(10),
            Work::Deep => Some(50),
        }
    }

    /// Whether each operation is one request, which is sent without regard to the others.
    pub fn can_be_paced(self) -> bool {
        use Work::*;
        !matches!(
            self,
            Gap | FanOut | RecursiveWatch | Lock | Sessions | Ephemerals | TtlSweep | ContainerSweep
        )
    }

    /// The lifetime of the nodes, if this work times a sweep.
    pub fn swept(self) -> Option<Lifetime> {
        match self {
            Work::TtlSweep => Some(Lifetime::Ttl { ms: 1 }),
            Work::ContainerSweep => Some(Lifetime::Container),
            _ => None,
        }
    }

    /// The number of connections, and of requests in flight on each. Some kinds of work ignore the flags.
    pub fn shape(self, size: usize, connections: Option<usize>, in_flight: Option<usize>) -> (usize, usize) {
        match self {
            Work::Gap => (1, 1),
            Work::FanOut | Work::Lock | Work::Sessions => (size, 1),
            Work::List => (connections.unwrap_or(1), in_flight.unwrap_or(1)),
            _ => (connections.unwrap_or(30), in_flight.unwrap_or(32)),
        }
    }
}
