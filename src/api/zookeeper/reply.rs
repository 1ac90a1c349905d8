//! Turns the replica's outputs into frames.

use super::{
    codes::{self, Code, EVENT_XID, Opcode},
    ops::Plan,
    request::{Form, Pending},
};
use crate::{
    jute::Writer,
    model::{Error, OpResult, Path, Zxid},
    replica::{NoticeKind, Reply},
    state::{Answer, Outcome},
};

/// A small `multiRead` can name one large node many times over, so its reply needs a limit.
const MAX_MULTI_READ_BYTES: usize = 32 << 20;
/// The type of a failed entry in a `multi` or `multiRead`, and of the one that ends the list.
const NO_OPCODE: i32 = -1;

pub fn notice(out: &mut Writer, zxid: Zxid, kind: NoticeKind, path: &Path) {
    const CONNECTED: i32 = 3;
    out.frame(|out| {
        header(out, EVENT_XID, zxid, Code::Ok)
            .int(codes::event_type(kind))
            .int(CONNECTED)
            .string(path.as_str())
    });
}

/// Writes the reply, or gives back an error that only closing the connection can express.
pub fn reply(out: &mut Writer, to: &Pending, zxid: Zxid, result: Result<Reply, Error>) -> Result<(), Error> {
    let zxid = match to.opcode {
        None => Zxid(u64::MAX),
        // Logins come before setWatches, and must not move the zxid that watches are restored from.
        Some(Opcode::Auth | Opcode::Sasl) => Zxid::ZERO,
        Some(_) => zxid,
    };
    let result = match result {
        Ok(reply) => Ok(reply),
        Err(error) => match (Code::of(&error), error) {
            (None, error) => return Err(error),
            (Some(code), Error::Step { index, .. }) => Err((code, Some(index as usize))),
            (Some(code), _) => Err((code, None)),
        },
    };
    out.frame(|out| {
        let start = out.0.len();
        match body(header(out, to.xid, zxid, Code::Ok), to, result) {
            Ok(()) => out,
            Err(code) => {
                out.0.truncate(start);
                header(out, to.xid, zxid, code)
            }
        }
    });
    Ok(())
}

fn header(out: &mut Writer, xid: i32, zxid: Zxid, code: Code) -> &mut Writer {
    out.int(xid).zxid(zxid).int(code as i32)
}

/// A failed `result` has the index of its step, if it came from a transaction.
fn body(out: &mut Writer, to: &Pending, result: Result<Reply, (Code, Option<usize>)>) -> Result<(), Code> {
    match (&to.form, result) {
        (Form::Multi(plan), Err((code, Some(index)))) => failed_multi(out, plan, index, code),
        (_, Err((code, _))) | (&Form::Failure(code), _) => return Err(code),
        (Form::Body(body), _) => out.0.extend_from_slice(&body.0),
        (Form::Multi(plan), Ok(Reply::Written(Outcome::Multi(results)))) => multi(out, plan, &results),
        (Form::MultiRead(entries), Ok(Reply::Read(Answer::Multi(answers)))) => {
            multi_read(out, entries, answers)?
        }
        (_, Ok(Reply::Read(found))) => answer(out, to.opcode, &found),
        (_, Ok(Reply::Written(Outcome::Op(result)))) => op_result(out, to.opcode, &result),
        (_, Ok(Reply::Written(Outcome::Reconfigured { data, stat }))) => {
            out.buffer(data.as_deref()).stat(&stat);
        }
        (_, Ok(_)) => {}
    }
    Ok(())
}

fn answer(out: &mut Writer, opcode: Option<Opcode>, answer: &Answer) {
    match answer {
        Answer::Data(data, stat) => out.buffer(data.as_deref()).stat(stat),
        Answer::Stat(stat) => out.stat(stat),
        Answer::Acl(acl, stat) => out.acl(acl).stat(stat),
        Answer::Paths(paths) => out.strings(paths),
        Answer::Subtree(subtree) => match opcode {
            Some(Opcode::GetAllChildrenNumber) => out.int(subtree.descendants() as i32),
            Some(Opcode::GetChildren2) => out.strings(subtree.children(None)).stat(&subtree.stat()),
            _ => out.strings(subtree.children(None)),
        },
        Answer::Quota { .. } | Answer::Multi(_) => unreachable!("{opcode:?} does not ask for that"),
    };
}

fn op_result(out: &mut Writer, opcode: Option<Opcode>, result: &OpResult) {
    match result {
        OpResult::Created { path, .. } if opcode == Some(Opcode::Create) => out.string(path.as_str()),
        OpResult::Created { path, stat } => out.string(path.as_str()).stat(stat),
        OpResult::Updated(stat) => out.stat(stat),
        OpResult::Deleted { .. } | OpResult::Done => out,
    };
}

fn multi(out: &mut Writer, plan: &Plan, results: &[OpResult]) {
    for (&opcode, result) in plan.opcodes.iter().zip(results) {
        let answered_as = match opcode {
            Opcode::CreateContainer | Opcode::CreateTtl => Opcode::Create2,
            other => other,
        };
        op_result(entry(out, answered_as), Some(opcode), result);
    }
    end_entries(out);
}

fn failed_multi(out: &mut Writer, plan: &Plan, index: usize, code: Code) {
    let failed = index.min(plan.guarded);
    for step in 0..plan.opcodes.len() {
        let code = match step.cmp(&failed) {
            std::cmp::Ordering::Less => Code::Ok,
            std::cmp::Ordering::Equal => code,
            std::cmp::Ordering::Greater => Code::RuntimeInconsistency,
        };
        failed_entry(out, code);
    }
    end_entries(out);
}

fn multi_read(
    out: &mut Writer,
    entries: &[Option<Opcode>],
    answers: Vec<Result<Answer, Error>>,
) -> Result<(), Code> {
    let (start, mut answers) = (out.0.len(), answers.into_iter());
    for opcode in entries {
        match opcode.and_then(|opcode| Some((opcode, answers.next()?))) {
            Some((opcode, Ok(found))) => answer(entry(out, opcode), Some(opcode), &found),
            Some((_, Err(error))) => failed_entry(out, Code::of(&error).unwrap_or(Code::SystemError)),
            None => failed_entry(out, Code::NoNode),
        }
        if out.0.len() - start > MAX_MULTI_READ_BYTES {
            return Err(Code::BadArguments);
        }
    }
    end_entries(out);
    Ok(())
}

fn entry(out: &mut Writer, opcode: Opcode) -> &mut Writer {
    out.int(opcode as i32).bool(false).int(Code::Ok as i32)
}

fn failed_entry(out: &mut Writer, code: Code) {
    out.int(NO_OPCODE).bool(false).int(code as i32).int(code as i32);
}

fn end_entries(out: &mut Writer) {
    out.int(NO_OPCODE).bool(true).int(-1);
}
