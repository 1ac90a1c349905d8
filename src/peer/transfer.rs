//! Streams a snapshot from a leader to a follower, in the format of a snapshot file.
//!
//! Encoding and decoding run on threads of their own, and only a few chunks are in memory at once.
//! The deadline is on progress, so a snapshot of any size can get through.

use std::{
    io::{self, BufWriter, Read, Write},
    sync::Arc,
};

use bytes::{Buf, Bytes};
use tokio::{
    sync::{
        mpsc,
        oneshot::{self, error::TryRecvError},
    },
    task::spawn_blocking,
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{
    Context, Event, Failure, TIMEOUT, dial,
    proto::{Frame, Lane, frame::Body},
};
use crate::{
    model::ServerId,
    proto::root_cause,
    snapshot::{self, Image},
    zab::StreamId,
};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_QUEUED: usize = 4;

pub(super) async fn send(to: ServerId, stream: StreamId, image: Image, context: Arc<Context>) {
    if let Err(failure) = try_send(to, stream, image, &context).await {
        tracing::warn!("could not send a snapshot to server {to}: {}", root_cause(&*failure).escape_debug());
        (context.report)(Event::SnapshotFailed(to, stream));
    }
}

async fn try_send(to: ServerId, stream: StreamId, image: Image, context: &Context) -> Result<(), Failure> {
    let new_queue = || {
        let (sender, frames) = mpsc::channel(CHUNKS_QUEUED);
        (sender, ReceiverStream::new(frames))
    };
    let (frames, mut replies) = dial::open_lane(to, Lane::Snapshot, context, new_queue).await?;
    // If this fails the snapshot is cut short, which the follower reports.
    spawn_blocking(move || {
        let mut chunks = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter { stream, frames });
        snapshot::write(&image, &mut chunks).and_then(|()| chunks.flush())
    });
    replies.message().await?;
    Ok(())
}

pub(super) async fn receive(
    from: ServerId,
    mut incoming: Streaming<Frame>,
    context: &Context,
) -> Result<(), Status> {
    let (chunks, queued) = mpsc::channel(CHUNKS_QUEUED);
    let decoding = spawn_blocking(move || snapshot::read(ChunkReader { queued, chunk: Bytes::new() }));
    let (wanted, mut unwanted) = oneshot::channel();
    let (mut stream, mut wanted) = (StreamId(0), Some(wanted));
    let stalled = |_| Status::deadline_exceeded("the snapshot stopped coming");
    while let Some(frame) = timeout(TIMEOUT, incoming.message()).await.map_err(stalled)?? {
        let Some(Body::SnapshotChunk(chunk)) = frame.body else {
            return Err(Status::invalid_argument("only a snapshot may travel on this lane"));
        };
        stream = StreamId(frame.stream);
        wanted.take().into_iter().for_each(|it| (context.report)(Event::SnapshotComing(from, stream, it)));
        if unwanted.try_recv() == Err(TryRecvError::Closed) {
            return Err(Status::cancelled("the snapshot is no longer wanted"));
        }
        if chunks.send(chunk).await.is_err() {
            break;
        }
    }
    drop(chunks);
    let decoded = decoding.await.map_err(|error| Status::internal(error.to_string()))?;
    let image = decoded.map_err(|error| Status::data_loss(error.to_string()))?;
    (context.report)(Event::Snapshot(from, stream, Box::new(image)));
    Ok(())
}

struct ChunkWriter {
    stream: StreamId,
    frames: mpsc::Sender<Frame>,
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let frame =
            Frame { stream: self.stream.0, body: Some(Body::SnapshotChunk(Bytes::copy_from_slice(chunk))) };
        self.frames.blocking_send(frame).map_err(|_| io::ErrorKind::BrokenPipe)?;
        #[cfg(feature = "testing")]
        crate::crash::snapshot_chunk_queued(CHUNKS_QUEUED);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader {
    queued: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty()
            && let Some(next) = self.queued.blocking_recv()
        {
            self.chunk = next;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
