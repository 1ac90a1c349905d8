//! A stream of responses that only the server which began it can finish.

use std::sync::Arc;

use tonic::{Response, Status, Streaming};

use super::{
    Result,
    dialer::{Dialer, Transport},
};

pub(super) struct Download<W> {
    /// A failure is kept, so that a stream that was cut short never seems to have ended.
    rest: Result<Streaming<W>>,
    dialer: Arc<Dialer>,
    server: usize,
}

impl<W> Download<W> {
    /// Tries the servers until one sends a first message. Gives that, and the rest of its stream.
    pub async fn start<F>(dialer: &Arc<Dialer>, open: impl Fn(Transport) -> F) -> Result<(W, Download<W>)>
    where
        F: Future<Output = std::result::Result<Response<Streaming<W>>, Status>>,
    {
        let attempt = |transport: Transport| {
            let (server, response) = (transport.server, open(transport));
            async move {
                let mut rest = response.await?.into_inner();
                let first = rest.message().await?.ok_or_else(|| Status::unavailable("it sent nothing"))?;
                Ok((first, Download { rest: Ok(rest), dialer: dialer.clone(), server }))
            }
        };
        dialer.retry(attempt).await
    }

    pub async fn next(&mut self) -> Result<Option<W>> {
        let message = self.rest.as_mut().map_err(|error| error.clone())?.message().await;
        let message = message.map_err(|status| self.dialer.error(self.server, &status));
        message.inspect_err(|error| self.rest = Err(error.clone()))
    }
}
