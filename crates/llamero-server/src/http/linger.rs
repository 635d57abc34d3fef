//! Closing a connection while its client is still sending.
//!
//! A socket that is closed with unread bytes is reset, and many clients then report a broken pipe instead of the 413 or
//! the 429 that they were sent.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

/// A client that is silent for this long has sent all.
const SILENCE: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(10);

/// A stream whose shutdown discards what is still arriving.
pub(super) struct Lingering {
    stream: TcpStream,
    /// Once the shutdown has begun: when it ends if nothing more arrives, and when at the latest.
    closing: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Lingering {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, closing: None }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let Self { stream, closing } = self.get_mut();
        if closing.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let (silence, end) =
            closing.get_or_insert_with(|| (Box::pin(sleep(SILENCE)), Instant::now() + LONGEST));
        let mut scrap = [0; 16 << 10];
        loop {
            let mut buffer = ReadBuf::new(&mut scrap);
            match Pin::new(&mut *stream).poll_read(cx, &mut buffer)? {
                Poll::Pending => return silence.as_mut().poll(cx).map(Ok),
                _ if buffer.filled().is_empty() || Instant::now() > *end => return Poll::Ready(Ok(())),
                _ => silence.as_mut().reset(Instant::now() + SILENCE),
            }
        }
    }
}
