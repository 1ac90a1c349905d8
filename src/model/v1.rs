//! Reads the errors that release 0.1.0 stored as text, in its log and in snapshots of version 1.
//!
//! Each has a tag and then its values. A [`Refusal`] is stored under a tag that 0.1.0 never used, so one
//! decoder reads both forms, and a log may mix them.
//!
//! 0.1.0 also hashed that text into a request's fingerprint, and evicted results by its length. Upgraded
//! servers replay the old log from different snapshots, and agree only if they repeat both exactly. So
//! [`Frozen`] gives the old bytes back. The strings in this file are a storage format, which no client
//! sees: never edit one. A new kind of refusal needs nothing here.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, SeqAccess, Visitor},
};

use super::{Failure, Limit, Op, Path, PathFault, Refusal, Refusal::*};

const BAD_PATH: u8 = 0;
const BAD_REQUEST: u8 = 1;
const INVALID_ACL: u8 = 10;
const OVER_LIMIT: u8 = 13;
const STEP: u8 = 21;
const BAD_MEMBERSHIP: u8 = 22;
const UNAVAILABLE: u8 = 27;
const REFUSAL: u8 = 127;

const LIMITS: [(Limit, &str); 7] = [
    (Limit::Steps, "the number of steps in the transaction"),
    (Limit::AclEntries, "the number of entries in the ACL"),
    (
        Limit::ImpliedBytes,
        "the size in bytes of the parents, descendants and ACL entries that the write implies",
    ),
    (Limit::Ephemerals, "the number of the session's ephemeral nodes"),
    (Limit::Sequence, "the sequence number"),
    (Limit::ParentSequence, "the parent's sequence number"),
    (Limit::Members, "the number of members"),
];

const PATH_FAULTS: [(PathFault, &str); 5] = [
    (PathFault::TooLong, "is longer than the limit of 32768 bytes"),
    (PathFault::TooDeep, "is deeper than the limit of 512 segments"),
    (PathFault::Relative, "does not start with /"),
    (PathFault::EmptySegment, "has an empty segment or ends with /"),
    (PathFault::DotSegment, "has a . or .. segment"),
];

static FIXED: [(Refusal, u8, &str); 14] = [
    (TtlOutOfRange { max_ms: (1 << 40) - 1 }, BAD_REQUEST, "a time to live is from 1 to 1099511627775 ms"),
    (TtlWithoutLifetime, BAD_REQUEST, "`ttl_ms` needs the lifetime TTL"),
    (UnknownCreateMode, BAD_REQUEST, "no such create mode"),
    (EmptyStep, BAD_REQUEST, "the step is empty"),
    (EnvelopeOnStep, BAD_REQUEST, "`request_id` and `session` go on the transaction, not on a step"),
    (EmptyAcl, INVALID_ACL, "it has no entries"),
    (AuthWithoutLogin, INVALID_ACL, "the auth scheme needs the caller to log in first"),
    (BadDigestId, INVALID_ACL, "a digest id has the form user:base64(sha1(user:password))"),
    (BadIpId, INVALID_ACL, "an ip id is an address or a CIDR block"),
    (EmptyId, INVALID_ACL, "a sasl or x509 id cannot be empty"),
    (
        UnknownScheme,
        INVALID_ACL,
        "each entry is world:anyone or has the scheme auth, digest, ip, sasl or x509",
    ),
    (SaslIsOff, INVALID_ACL, "SASL logins are off"),
    (X509IsOff, INVALID_ACL, "x509 logins are off"),
    (NoParticipant, BAD_MEMBERSHIP, "it would leave no participant"),
];

/// The tag and the text that 0.1.0 stored for `refusal`, if it stored text.
fn to_text(refusal: &Refusal) -> Option<(u8, String)> {
    Some(match refusal {
        OverLimit(what, _) => (OVER_LIMIT, LIMITS.iter().find(|row| row.0 == *what)?.1.into()),
        BadPath { quoted, fault: PathFault::Forbidden(code) } => {
            (BAD_PATH, format!("{quoted} has the forbidden character U+{code:04X}"))
        }
        BadPath { quoted, fault } => {
            (BAD_PATH, format!("{quoted} {}", PATH_FAULTS.iter().find(|row| row.0 == *fault)?.1))
        }
        ConfigIsReadOnly(at) => {
            (BAD_REQUEST, format!("{at} shows the roster; change the membership instead"))
        }
        SystemNode(path) => (BAD_REQUEST, format!("{path} is a system node, and cannot be deleted")),
        NotNumbered(path) => (BAD_REQUEST, format!("{path} has no place for a sequence number")),
        NoQuotaAllowed(path) => (BAD_REQUEST, format!("{path} is reserved, and cannot have a quota")),
        UnknownLifetime(number) => (BAD_REQUEST, format!("{number} is not a known lifetime")),
        NotAMember(id) => (BAD_MEMBERSHIP, format!("server {id} cannot leave, since it is not a member")),
        NoPeerPort(id) => {
            (BAD_MEMBERSHIP, format!("server {id} has no peer port; give it a server.{id} line first"))
        }
        SharedPeerAddress(at) => (BAD_MEMBERSHIP, format!("two members would have the peer address {at}")),
        SessionIdTaken(id) => (UNAVAILABLE, format!("the session id {:#x} is taken; try again", id.0)),
        _ => FIXED.iter().find(|row| row.0 == *refusal).map(|&(_, tag, text)| (tag, text.into()))?,
    })
}

/// Undoes [`to_text`]: it picks the likely values out of `text`, and tries each refusal that takes them.
fn from_text(tag: u8, text: &str) -> Option<Refusal> {
    let mut guesses = Vec::from_iter(FIXED.iter().map(|row| row.0.clone()));
    guesses.extend(text.split_once("address ").map(|(_, address)| SharedPeerAddress(address.into())));
    let forbidden = text.rsplit_once("U+").and_then(|(_, hex)| u32::from_str_radix(hex, 16).ok());
    for fault in PATH_FAULTS.map(|row| row.0).into_iter().chain(forbidden.map(PathFault::Forbidden)) {
        guesses.extend(text.rfind('"').map(|end| BadPath { quoted: text[..=end].into(), fault }));
    }
    // A path may contain spaces, but fewer than 16 words follow any value.
    for (end, _) in text.rmatch_indices(' ').take(16) {
        let (path, word) = (Path::parse(&text[..end]).ok(), text[..end].rsplit(' ').next()?);
        let with_path = [ConfigIsReadOnly, SystemNode, NotNumbered, NoQuotaAllowed];
        guesses.extend(with_path.iter().filter_map(|refusal| path.clone().map(refusal)));
        guesses.extend([NotAMember, NoPeerPort].iter().flat_map(|refusal| word.parse().map(refusal)));
        guesses.extend(word.parse().map(UnknownLifetime).into_iter().chain(word.parse().map(SessionIdTaken)));
    }
    guesses.into_iter().find(|guess| to_text(guess).is_some_and(|old| old.0 == tag && old.1 == text))
}

/// Encodes a value with the text that 0.1.0 had in place of each refusal. This is only ever hashed or
/// measured. A refusal that had no text is as long now as it was then.
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub(crate) struct Frozen<'a, T>(pub &'a T);

impl Serialize for Frozen<'_, Refusal> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match (to_text(self.0), self.0) {
            (Some(text), OverLimit(_, limit)) => (text, limit).serialize(out),
            (Some(text), _) => text.serialize(out),
            (None, refusal) => refusal.serialize(out),
        }
    }
}

impl Serialize for Frozen<'_, Op> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Op::Refuse(refusal) => out.serialize_newtype_variant("Op", 6, "Refuse", &Frozen(refusal)),
            op => op.serialize(out),
        }
    }
}

/// Encodes the field of [`Op::Refuse`].
pub(super) fn serialize<S: Serializer>(refusal: &Refusal, out: S) -> Result<S::Ok, S::Error> {
    (REFUSAL, refusal).serialize(out)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Refusal, D::Error> {
    Failure::deserialize(input).map(|failure| failure.refusal)
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.step {
            Some(index) => (STEP, index, REFUSAL, &self.refusal).serialize(out),
            None => serialize(&self.refusal, out),
        }
    }
}

impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Failure, D::Error> {
        // The longest has a step's tag and index, then a tag and three values.
        input.deserialize_tuple(6, EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Failure;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a refusal")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Failure, A::Error> {
        let (fields, unknown) = (&mut fields, || Error::custom("an unknown refusal"));
        let (step, tag) = match next(fields)? {
            STEP => (Some(next(fields)?), next(fields)?),
            tag => (None, tag),
        };
        let refusal = match tag {
            REFUSAL => next(fields)?,
            2 => NoNode(next(fields)?),
            3 => NoParent(next(fields)?),
            4 => NodeExists(next(fields)?),
            5 => NotEmpty(next(fields)?),
            6 => BadVersion { path: next(fields)?, expected: next(fields)?, actual: next(fields)? },
            7 => EphemeralParent(next(fields)?),
            8 => NoAuth(next(fields)?),
            12 => QuotaExceeded(next(fields)?),
            14 => NoSession,
            15 => SessionExpired,
            OVER_LIMIT => {
                let (what, limit): (&str, u64) = next(fields)?;
                OverLimit(LIMITS.iter().find(|row| row.1 == what).ok_or_else(unknown)?.0, limit)
            }
            tag => from_text(tag, next(fields)?).ok_or_else(unknown)?,
        };
        Ok(Failure { step, refusal })
    }
}

fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(fields: &mut A) -> Result<T, A::Error> {
    fields.next_element()?.ok_or_else(|| Error::custom("a refusal is cut short"))
}
