//! Follows a value that a server streams, from server to server.

use std::sync::Arc;

use tokio::sync::mpsc;
use tonic::{Response, Status, Streaming};

use super::{
    Result,
    dialer::{Dialer, Transport},
};
use crate::model::Error;

/// A value as it is now, and then each time that it differs. Values may be skipped, but not the latest.
pub struct Updates<T>(mpsc::Receiver<Result<T>>);

impl<T: Clone + PartialEq + Send + 'static> Updates<T> {
    pub(super) fn follow<W, F>(
        dialer: Arc<Dialer>,
        open: impl Fn(Transport) -> F + Send + Sync + 'static,
        convert: fn(W) -> Result<T>,
    ) -> Updates<T>
    where
        W: Send + 'static,
        F: Future<Output = std::result::Result<Response<Streaming<W>>, Status>> + Send,
    {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut last = None;
            let relay = async {
                loop {
                    match dialer.retry(&open).await.map(Response::into_inner) {
                        Ok(mut stream) => {
                            while let Ok(Some(message)) = stream.message().await {
                                let value = convert(message);
                                if last.replace(value.clone()).as_ref() != Some(&value) {
                                    let _ = sender.send(value).await;
                                }
                            }
                        }
                        Err(error) => {
                            // The caller learns that the outage is over from the next value.
                            last = None;
                            let _ = sender.send(Err(error)).await;
                        }
                    }
                    dialer.back_off(dialer.server_count()).await;
                }
            };
            tokio::select! {
                () = relay => {}
                () = sender.closed() => {}
            }
        });
        Updates(receiver)
    }

    /// The next value. It is safe to cancel, and to call again after an error.
    pub async fn next(&mut self) -> Result<T> {
        self.0.recv().await.unwrap_or_else(|| Err(Error::Unavailable("the runtime is stopping".into())))
    }
}
