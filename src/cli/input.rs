//! Values from arguments, files and standard input.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use jiff::{Span, SpanRelativeTo};

use super::{Failure, Result};
use crate::{limits::VALUE_CEILING_BYTES, model::Error};

#[derive(clap::Args)]
pub(super) struct Value {
    /// The node's data
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Take the data from this file, or with - from standard input
    #[arg(short, long, conflicts_with = "data")]
    file: Option<PathBuf>,
}

impl Value {
    pub fn read(&self) -> Result<Option<Bytes>> {
        let Some(path) = &self.file else { return Ok(self.data.clone().map(|data| data.into_vec().into())) };
        let mut data = Vec::new();
        let read = open(path)?.take(VALUE_CEILING_BYTES as u64 + 1).read_to_end(&mut data);
        if read.map_err(Failure::file("read", path))? > VALUE_CEILING_BYTES {
            return Err(Error::over_limit("the value's size in bytes", VALUE_CEILING_BYTES).into());
        }
        Ok(Some(data.into()))
    }
}

/// A file, or for `-` standard input.
pub(super) fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(File::open(path).map_err(Failure::file("read", path))?)))
}

/// Parses a line as a shell would split it. `None` if it is blank or a comment. `grammar` is
/// `C::command()`, which costs far more to build than a line does to parse.
pub(super) fn command<C: clap::Parser>(
    grammar: &mut clap::Command,
    line: &str,
) -> Result<Option<C>, clap::Error> {
    let unclosed = || clap::Error::raw(clap::error::ErrorKind::InvalidValue, "a quote is not closed\n");
    let words = shlex::split(line).ok_or_else(unclosed)?;
    if words.is_empty() {
        return Ok(None);
    }
    let mut matches = grammar.try_get_matches_from_mut(words)?;
    C::from_arg_matches_mut(&mut matches).map(Some).map_err(|error| error.format(grammar))
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok().and_then(|span| span.try_into().ok()).ok_or("a time needs a unit, as in 500ms, 30s, 5m or 7d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_a_unit() {
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2d"), Ok(Duration::from_secs(2 * 86_400)));
        assert!(duration("10").is_err() && duration("-1s").is_err());
    }
}
