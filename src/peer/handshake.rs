//! Opens a lane: each end checks whom it has reached, and that the other knows the shared secret.
//!
//! The secret never crosses the network, and the caller proves itself first, so a stranger who
//! dials learns nothing. With no secret set, both ends use an empty one.

use bytes::Bytes;
use prost::Message;
use ring::hmac;
use tonic::{Status, Streaming};

use super::{
    Context,
    proto::{Challenge, Frame, Hello, Lane, Proof, frame::Body},
};
use crate::model::ServerId;

const CALLER: &[u8] = b"caller";
const CALLEE: &[u8] = b"callee";

pub(super) fn hello(context: &Context, to: ServerId, lane: Lane) -> Hello {
    let (from, address) = (context.config.id, context.config.roster[&context.config.id].peer_address());
    Hello { from: from.0, to: to.0, address, lane: lane.into(), nonce: nonce() }
}

/// The caller's part, once it has sent `hello`.
pub(super) async fn call(
    context: &Context,
    hello: &Hello,
    incoming: &mut Streaming<Frame>,
    send: impl Fn(Frame),
) -> Result<(), Status> {
    let Body::Challenge(challenge) = next(incoming).await? else { return Err(out_of_turn()) };
    let transcript = Transcript::new(context, hello, &challenge);
    send(transcript.prove(CALLER));
    transcript.check(CALLEE, next(incoming).await?)
}

/// The callee's part.
pub(super) async fn answer(
    context: &Context,
    incoming: &mut Streaming<Frame>,
    send: impl Fn(Frame),
) -> Result<Hello, Status> {
    let Body::Hello(hello) = next(incoming).await? else { return Err(out_of_turn()) };
    let challenge = Challenge { nonce: nonce() };
    let transcript = Transcript::new(context, &hello, &challenge);
    send(frame(Body::Challenge(challenge)));
    transcript.check(CALLER, next(incoming).await?)?;

    let id = context.config.id.0;
    if hello.to != id || hello.from == id {
        let Hello { from, to, .. } = hello;
        let fault =
            format!("server {from} dialled server {to} and reached server {id}; check myid and server.N");
        return Err(Status::failed_precondition(fault));
    }
    send(transcript.prove(CALLEE));
    Ok(hello)
}

pub(super) fn frame(body: Body) -> Frame {
    Frame { stream: 0, body: Some(body) }
}

struct Transcript {
    key: hmac::Key,
    said: Vec<u8>,
}

impl Transcript {
    fn new(context: &Context, hello: &Hello, challenge: &Challenge) -> Transcript {
        let secret = context.config.peer_secret.as_ref().map_or("", |secret| secret.expose());
        let said = [hello.encode_length_delimited_to_vec(), challenge.nonce.to_vec()];
        Transcript { key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), said: said.concat() }
    }

    fn prove(&self, side: &[u8]) -> Frame {
        let mac = hmac::sign(&self.key, &[side, &self.said].concat());
        frame(Body::Proof(Proof { mac: Bytes::copy_from_slice(mac.as_ref()) }))
    }

    fn check(&self, side: &[u8], body: Body) -> Result<(), Status> {
        let Body::Proof(proof) = body else { return Err(out_of_turn()) };
        hmac::verify(&self.key, &[side, &self.said].concat(), &proof.mac)
            .map_err(|_| Status::unauthenticated("the two servers do not have the same peer.secret"))
    }
}

async fn next(incoming: &mut Streaming<Frame>) -> Result<Body, Status> {
    incoming.message().await?.and_then(|frame| frame.body).ok_or_else(out_of_turn)
}

fn out_of_turn() -> Status {
    Status::invalid_argument("the handshake was cut short or out of order")
}

fn nonce() -> Bytes {
    let mut nonce = vec![0; 32];
    getrandom::fill(&mut nonce).expect("the operating system gives random bytes");
    nonce.into()
}
