//! Ends a call at its `grpc-timeout`, even if its client has frozen or vanished and cannot cancel it.

use std::time::Duration;

use axum::{body::Body, extract::Request, response::Response};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{HeaderMap, body::Frame};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use crate::model::Error;

pub(super) async fn enforce<F: Future<Output = Response>>(
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Result<Response, Response> {
    let Some(header) = request.headers().get("grpc-timeout") else { return Ok(next(request).await) };
    let timeout = header.to_str().ok().and_then(parse).ok_or_else(|| {
        let cause = "`grpc-timeout` must be at most eight digits, and then one of H, M, S, m, u and n";
        Status::from(Error::BadRequest(cause.into())).into_http()
    })?;
    let deadline = Instant::now() + timeout;
    let response = timeout_at(deadline, next(request)).await.map_err(|_| exceeded().into_http())?;
    // Such a response is a failure, whose headers must end the stream.
    if response.headers().contains_key(Status::GRPC_STATUS) {
        return Ok(response);
    }
    Ok(response.map(|body| {
        Body::new(StreamBody::new(stream::unfold(Some(body), move |body| frame(body, deadline))))
    }))
}

/// The next frame of a response, and the rest of it. A frame holds whole messages.
async fn frame(
    body: Option<Body>,
    deadline: Instant,
) -> Option<(Result<Frame<bytes::Bytes>, axum::Error>, Option<Body>)> {
    let mut body = body?;
    // A stream that always has a frame ready would never reach the timer.
    if Instant::now() < deadline
        && let Ok(frame) = timeout_at(deadline, body.frame()).await
    {
        return Some((frame?, Some(body)));
    }
    let mut trailers = HeaderMap::new();
    exceeded().add_header(&mut trailers).expect("its message is plain text");
    Some((Ok(Frame::trailers(trailers)), None))
}

/// It has no reason, like the status that a client makes for its own deadline.
fn exceeded() -> Status {
    Status::deadline_exceeded("the call's deadline has passed")
}

fn parse(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse().ok().filter(|_| digits.len() <= 8)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_digits_and_a_unit() {
        let nanos = [("2H", 7_200_000_000_000), ("2M", 120_000_000_000), ("2S", 2_000_000_000)];
        for (text, nanos) in nanos.into_iter().chain([("2m", 2_000_000), ("2u", 2000), ("0n", 0)]) {
            assert_eq!(parse(text), Some(Duration::from_nanos(nanos)));
        }
        assert!(Instant::now().checked_add(parse("99999999H").unwrap()).is_some());
        for text in ["", "S", "5", "5s", "-5S", "1.5S", "123456789n", "5é"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
