//! Downloads one file: resumed, verified, and only then given its name.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest;

use crate::cache::open_for_update;
use crate::error::at;
use crate::http::{Client, Reply, network_error};
use crate::listing::Content;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 256 << 10;
/// The pauses before trying again after failures that brought no new byte.
const BACKOFF: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// What a fetch is doing. Files that are already cached are not reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress<'a> {
    /// Another process is downloading this file.
    Waiting {
        /// The file's name in the repository.
        file: &'a str,
    },
    /// Bytes are arriving. Files are downloaded one at a time.
    Downloading {
        /// The file's name in the repository.
        file: &'a str,
        /// The bytes on disk. It starts above zero on resuming, and returns to zero on starting over.
        done: u64,
        /// The file's size.
        total: u64,
    },
}

pub(crate) struct Download<'a> {
    pub(crate) client: &'a Client<'a>,
    pub(crate) url: String,
    pub(crate) name: &'a str,
    pub(crate) content: &'a Content,
    pub(crate) progress: &'a mut dyn FnMut(Progress),
}

impl Download<'_> {
    /// Creates `blob`, whose lock the caller holds. After an error the next call resumes from `partial`.
    pub(crate) fn run(mut self, blob: &Path, partial: PathBuf) -> Result<()> {
        let mut partial = Partial::open(partial, self.content)?;
        let resumed = partial.len > 0;
        let mut outcome = self.complete(&mut partial);
        // The bytes left by an earlier run may be the bad ones.
        if resumed && matches!(outcome, Err(Error::Corrupt { .. })) {
            partial.restart()?;
            outcome = self.complete(&mut partial);
        }
        if matches!(outcome, Err(Error::Corrupt { .. })) || (outcome.is_err() && partial.len == 0) {
            partial.discard()?;
            return outcome;
        }
        outcome?;
        partial.finish(blob)
    }

    fn complete(&mut self, partial: &mut Partial) -> Result<()> {
        let mut furthest = partial.len;
        let mut pauses = BACKOFF.iter();
        while partial.len < self.content.size {
            match self.receive(partial) {
                Err(Error::Network { .. }) if partial.len > furthest => {
                    furthest = partial.len;
                    pauses = BACKOFF.iter();
                }
                Err(error @ Error::Network { .. }) => std::thread::sleep(*pauses.next().ok_or(error)?),
                other => other?,
            }
        }
        if partial.hash() == self.content.hash(self.client.repo)? { Ok(()) } else { Err(self.corrupt()) }
    }

    /// One request for the rest of the file.
    fn receive(&mut self, partial: &mut Partial) -> Result<()> {
        let total = self.content.size;
        let reply = self.client.get(&self.url, partial.len, None)?;
        match range_start(&reply) {
            Some(start) if start == partial.len => {}
            Some(0) => partial.restart()?,
            _ => return Err(Error::Protocol(format!("the wrong part of {} was sent", self.name))),
        }
        let mut body = reply.response.into_body().into_reader();
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            (self.progress)(Progress::Downloading { file: self.name, done: partial.len, total });
            match body.read(&mut buffer) {
                Ok(0) if partial.len == total => return Ok(()),
                Ok(0) => return Err(network_error(&reply.url, format_args!("{} was cut short", self.name))),
                Ok(count) if count as u64 > total - partial.len => return Err(self.corrupt()),
                Ok(count) => partial.append(&buffer[..count])?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(network_error(&reply.url, error)),
            }
        }
    }

    fn corrupt(&self) -> Error {
        Error::Corrupt { file: self.name.to_owned() }
    }
}

/// Where in the file the body starts. A server may ignore the range and send everything.
fn range_start(reply: &Reply) -> Option<u64> {
    if reply.response.status() != 206 {
        return Some(0);
    }
    reply.header("content-range")?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}

/// An unfinished file, with the running hash of what it holds.
struct Partial {
    path: PathBuf,
    file: File,
    len: u64,
    digest: digest::Context,
    empty_digest: digest::Context,
}

impl Partial {
    fn open(path: PathBuf, content: &Content) -> Result<Self> {
        let mut digest = digest::Context::new(if content.lfs {
            &digest::SHA256
        } else {
            &digest::SHA1_FOR_LEGACY_USE_ONLY
        });
        if !content.lfs {
            digest.update(format!("blob {}\0", content.size).as_bytes());
        }
        let mut partial =
            Self { file: open_for_update(&path)?, path, len: 0, empty_digest: digest.clone(), digest };
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = partial.file.read(&mut buffer).map_err(at(&partial.path))? {
            partial.count(&buffer[..count]);
        }
        Ok(partial)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(at(&self.path))?;
        self.count(bytes);
        Ok(())
    }

    fn count(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
        self.len += bytes.len() as u64;
    }

    fn restart(&mut self) -> Result<()> {
        (self.len, self.digest) = (0, self.empty_digest.clone());
        self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(at(&self.path))
    }

    fn hash(&self) -> String {
        self.digest.clone().finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Syncs first, or a power cut could leave the right name and size on unwritten data.
    fn finish(self, blob: &Path) -> Result<()> {
        self.file.sync_all().map_err(at(&self.path))?;
        drop(self.file);
        fs::rename(&self.path, blob).map_err(at(blob))
    }

    fn discard(self) -> Result<()> {
        drop(self.file);
        fs::remove_file(&self.path).map_err(at(&self.path))
    }
}
