//! Where a list of peers' addresses is kept, and what it may say.

use std::{fmt, path::PathBuf};

use hyper::Uri;

use super::{Config, Error, Settings, ensemble, is_loopback, settings::normalize};
use crate::model::Roster;

#[derive(Clone, Debug)]
pub enum Lookup {
    MemberFile(PathBuf),
    AddressServer(Uri),
}

impl Lookup {
    pub(super) fn read(s: &mut Settings) -> Result<Option<Lookup>, Error> {
        let entry = match (s.take("peer.memberFile")?, s.take_entry("peer.addressServer")) {
            (file, None) => return Ok(file.map(Lookup::MemberFile)),
            (Some(_), Some(_)) => {
                return Err(Error("set peer.memberFile or peer.addressServer, not both".into()));
            }
            (None, Some(entry)) => entry,
        };
        let is_plain = |url: &Uri| {
            url.scheme_str() == Some("http") && url.authority().is_some_and(|it| !it.as_str().contains('@'))
        };
        let url = entry.value.parse().ok().filter(is_plain);
        let url =
            url.ok_or_else(|| Error(format!("{entry} must be http://host[:port]/path, with no login")))?;
        Ok(Some(Lookup::AddressServer(url)))
    }
}

/// Leaves out a URL's query, which may hold a token.
impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Lookup::MemberFile(path) => path.display().fmt(f),
            Lookup::AddressServer(url) => {
                write!(f, "http://{}{}", url.authority().map_or("", |it| it.as_str()), url.path())
            }
        }
    }
}

impl Config {
    /// Parses what a [`Lookup`] gave: `server.N` lines, as in ZooKeeper's dynamic configuration file.
    pub fn member_list(&self, text: &[u8]) -> Result<Roster, Error> {
        let mut list = Settings::from_text("its", text)?;
        let roster = ensemble::members(&mut list)?;
        if let Some((_, entry)) = list.take_rest().iter().find(|(key, _)| **key != normalize("version")) {
            return Err(Error(format!("{} is not server.N=host:peerPort", entry.source)));
        }
        if roster.is_empty() {
            return Err(Error("it lists no server".into()));
        }
        match roster.iter().find(|(_, member)| !is_loopback(&member.host)) {
            Some((id, _)) if !self.may_leave_loopback() => Err(Error(format!(
                "server.{id} is not on loopback, and there is no peer.secret or sslQuorum"
            ))),
            _ => Ok(roster),
        }
    }
}
