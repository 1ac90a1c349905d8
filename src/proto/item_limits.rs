//! Counts the items of a request's lists on its raw bytes.
//!
//! An empty item takes two bytes on the wire and some hundreds in memory, so a limit on a message's
//! size does not bound what decoding it takes. The count runs first and allocates nothing. It enters
//! only the fields that can hold a list, and steps over the rest, such as a pipeline's gets and sets.

use crate::model::Error;

/// The most calls in one message of a pipeline.
pub const MAX_CALLS: usize = 1024;
/// The most transaction steps in one message, and the most paths to get.
pub const MAX_STEPS: usize = 100_000;
/// The most ACL entries in one message, over all of its ACLs.
pub const MAX_GRANTS: usize = 250_000;

/// The fields of a message that are lists or can hold one: the number of each, which list it is, and
/// its own such fields.
#[derive(Clone, Copy, Debug)]
pub struct Layout(&'static [(u32, Option<List>, Layout)]);

#[derive(Clone, Copy, Debug)]
enum List {
    Calls,
    Steps,
    Paths,
    Grants,
}

const FLAT: Layout = Layout(&[]);
const CREATE: Layout = Layout(&[(8, Some(List::Grants), FLAT)]);
const SET_ACL: Layout = Layout(&[(2, Some(List::Grants), FLAT)]);
const STEP: Layout = Layout(&[(1, None, CREATE), (4, None, SET_ACL)]);
const MULTI: Layout = Layout(&[(1, Some(List::Steps), STEP)]);
const MULTI_GET: Layout = Layout(&[(1, Some(List::Paths), FLAT)]);
const PIPELINE: Layout = Layout(&[(1, Some(List::Calls), Layout::CALL)]);

impl List {
    fn limit(self) -> (&'static str, usize) {
        match self {
            List::Calls => ("the number of calls in the message", MAX_CALLS),
            List::Steps => ("the number of transaction steps in the request", MAX_STEPS),
            List::Paths => ("the number of paths in the request", MAX_STEPS),
            List::Grants => ("the number of ACL entries in the request", MAX_GRANTS),
        }
    }
}

impl Layout {
    /// One call on a pipeline.
    pub const CALL: Layout =
        Layout(&[(3, None, CREATE), (9, None, MULTI), (10, None, MULTI_GET), (17, None, SET_ACL)]);

    /// The request of the method at an HTTP path.
    pub fn of(method: &str) -> Layout {
        match method.strip_prefix("/zabra.v1.Tree/") {
            Some("Create") => CREATE,
            Some("SetAcl") => SET_ACL,
            Some("Multi") => MULTI,
            Some("MultiGet") => MULTI_GET,
            Some("Pipeline") => PIPELINE,
            _ => FLAT,
        }
    }

    /// How many steps, paths and ACL entries `message` has. It stops at the first item past a limit.
    pub fn count_items(self, message: &[u8]) -> Result<usize, Error> {
        let mut counts = [0; 4];
        self.count(message, &mut counts)?;
        Ok(counts.iter().sum::<usize>() - counts[List::Calls as usize])
    }

    fn count(self, mut rest: &[u8], counts: &mut [usize; 4]) -> Result<(), Error> {
        while !self.0.is_empty() && !rest.is_empty() {
            let (number, Some(inner)) = next_field(&mut rest).ok_or_else(malformed)? else { continue };
            let Some(&(_, list, layout)) = self.0.iter().find(|field| field.0 == number) else { continue };
            if let Some(list) = list {
                let (what, limit) = list.limit();
                counts[list as usize] += 1;
                if counts[list as usize] > limit {
                    return Err(Error::over_limit(what, limit));
                }
            }
            layout.count(inner, counts)?;
        }
        Ok(())
    }
}

/// The next field's number, and its bytes if it is one that has a length. The low three bits of a key are
/// the wire type, which says how the value is laid out.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Option<&'a [u8]>)> {
    // A group is an obsolete form of nested message. The decoder skips one whole, and so does this.
    let mut open_groups = 0_usize;
    loop {
        let key = u32::try_from(varint(rest)?).ok()?;
        let mut bytes = None;
        match key & 7 {
            0 => _ = varint(rest)?,
            1 => _ = rest.split_off(..8)?,
            2 => bytes = Some(varint(rest).and_then(|length| rest.split_off(..length.try_into().ok()?))?),
            3 => open_groups += 1,
            4 => open_groups = open_groups.checked_sub(1)?,
            5 => _ = rest.split_off(..4)?,
            _ => return None,
        }
        if open_groups == 0 {
            return Some((key >> 3, bytes));
        }
    }
}

/// Seven bits in each byte, lowest first, until a byte whose top bit is clear.
fn varint(rest: &mut &[u8]) -> Option<u64> {
    let last = rest.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(rest.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn malformed() -> Error {
    Error::BadRequest("the message is not valid protobuf".into())
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::{DescriptorProto, FileDescriptorSet, field_descriptor_proto::Label};

    use super::*;
    use crate::proto::{DESCRIPTORS, wire};

    /// The field numbers that lead to each list in a layout.
    fn counted(layout: Layout, at: &[u32]) -> Vec<Vec<u32>> {
        let lists = layout.0.iter().flat_map(|&(number, list, inner)| {
            let at = [at, &[number]].concat();
            list.map(|_| at.clone()).into_iter().chain(counted(inner, &at))
        });
        lists.collect()
    }

    /// The same, for a type in the proto files.
    fn declared(types: &[&DescriptorProto], name: &str, at: &[u32]) -> Vec<Vec<u32>> {
        let message = types.iter().find(|message| Some(message.name()) == name.rsplit('.').next());
        let lists = message.iter().flat_map(|message| &message.field).flat_map(|field| {
            let at = [at, &[field.number() as u32]].concat();
            let list = (field.label() == Label::Repeated).then(|| at.clone());
            list.into_iter().chain(declared(types, field.type_name(), &at))
        });
        lists.collect()
    }

    #[test]
    fn every_list_of_every_request_is_counted() {
        let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
        let outer = files.iter().flat_map(|file| &file.message_type);
        let types: Vec<_> = outer.clone().chain(outer.flat_map(|message| &message.nested_type)).collect();
        let mut lists = 0;
        for service in files.iter().flat_map(|file| &file.service) {
            for method in &service.method {
                let path = format!("/zabra.v1.{}/{}", service.name(), method.name());
                let counted = counted(Layout::of(&path), &[]);
                assert_eq!(counted, declared(&types, method.input_type(), &[]), "{path}");
                lists += counted.len();
            }
        }
        assert!(lists > 10);
    }

    #[test]
    fn the_count_agrees_with_the_decoder_on_damaged_messages() {
        let create = wire::CreateRequest { acl: vec![wire::Grant::default(); 3], ..Default::default() };
        let step = wire::Step { kind: Some(wire::step::Kind::Create(create)) };
        let whole = wire::MultiRequest { steps: vec![step; 4], request_id: "id".into(), session: "s".into() };
        assert_eq!(MULTI.count_items(&whole.encode_to_vec()), Ok(16));
        // Unknown fields: a long varint, 8 bytes, 4 bytes, and a group whose field 1 is not a step.
        let unknown = b"\x78\x80\x01\x7912345678\x7d1234\x7b\x0a\x00\x7c";
        let extended = [&unknown[..], &whole.encode_to_vec()].concat();
        assert_eq!(wire::MultiRequest::decode(&extended[..]).as_ref(), Ok(&whole));
        assert_eq!(MULTI.count_items(&extended), Ok(16));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = whole.encode_to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let count = MULTI.count_items(&bytes);
            let Ok(decoded) = wire::MultiRequest::decode(&bytes[..]) else { continue };
            let items = |step: &wire::Step| match &step.kind {
                Some(wire::step::Kind::Create(create)) => 1 + create.acl.len(),
                _ => 1,
            };
            assert!(count.unwrap() >= decoded.steps.iter().map(items).sum(), "{bytes:?}");
        }
    }
}
