//! Why a handshake fails, and how often that is logged.

use std::{
    collections::HashSet,
    hash::Hash,
    io,
    mem::{Discriminant, discriminant},
    time::{Duration, Instant},
};

use crate::{model::ServerId, tls::Hosts};

/// A peer redials twice a second, so each refusal is logged only once in this long.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// The most refusals that are logged in one interval, however many strangers dial.
const MAX_LINES_PER_INTERVAL: usize = 32;

/// Each gives the cause, and then the remedy.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "it speaks another peer protocol, as zabra 0.1.0 does, or is another program; upgrade every \
         server, and check the server.N lines"
    )]
    Protocol,
    #[error("it uses {theirs}, and this server uses {ours}; set them alike on every server")]
    Protection { theirs: &'static str, ours: &'static str },
    #[error("the two servers do not have the same peer.secret; give every server the same one")]
    Secret,
    #[error(
        "TLS failed: {0}; check that both certificates are in date, and that each server's \
         ssl.quorum.trustStore holds the authority of the other's"
    )]
    Certificate(io::Error),
    #[error(
        "the certificate of server {peer} is for {named}, not for its host {known}; issue one for that \
         host, or if it has moved, record that with `zabra member add`"
    )]
    Host { peer: ServerId, named: Hosts, known: String },
    #[error(
        "server {0} is not a member, so there is no host to check its certificate against; add it with \
         `zabra member add`, or give the other servers its server.{0} line"
    )]
    Unlisted(ServerId),
    #[error("server {caller} dialled server {dialled} and reached server {reached}; check myid and server.N")]
    Id { caller: ServerId, dialled: ServerId, reached: ServerId },
    /// The callee's own refusal, which has its remedy.
    #[error("it answered: {}", .0.replace(char::is_control, " "))]
    Answered(String),
    #[error("the connection broke ({0}); if that goes on, see the other server's log")]
    Broken(#[from] io::Error),
}

impl Refusal {
    pub fn certificate(error: io::Error) -> Refusal {
        if is_from_tls(&error) { Refusal::Certificate(error) } else { error.into() }
    }

    pub fn secret(error: io::Error) -> Refusal {
        if is_from_tls(&error) { Refusal::Secret } else { error.into() }
    }
}

fn is_from_tls(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

/// Remembers which refusals were logged lately. `Who` identifies the other end.
pub(super) struct LogLimit<Who> {
    since: Instant,
    logged: HashSet<(Who, Discriminant<Refusal>)>,
}

impl<Who: Eq + Hash> LogLimit<Who> {
    pub fn new(now: Instant) -> LogLimit<Who> {
        LogLimit { since: now, logged: HashSet::new() }
    }

    /// Whether this kind of refusal should be logged now.
    pub fn allows(&mut self, who: Who, refusal: &Refusal, now: Instant) -> bool {
        if self.logged.is_empty() || now >= self.since + LOG_INTERVAL {
            *self = LogLimit::new(now);
        }
        self.logged.len() < MAX_LINES_PER_INTERVAL && self.logged.insert((who, discriminant(refusal)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_is_logged_once_an_interval_and_a_crowd_is_cut_short() {
        let start = Instant::now();
        let mut limit = LogLimit::new(start);
        assert!(limit.allows(0, &Refusal::Secret, start));
        assert!(!limit.allows(0, &Refusal::Secret, start + LOG_INTERVAL / 2));
        assert!(limit.allows(0, &Refusal::Protocol, start + LOG_INTERVAL / 2));
        let logged = (0..1000).filter(|&who| limit.allows(who, &Refusal::Secret, start + LOG_INTERVAL));
        assert!(logged.eq(0..MAX_LINES_PER_INTERVAL));
    }
}
