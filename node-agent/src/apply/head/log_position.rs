//! Reads on in slurmctld's log, also across its rotation.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::Path,
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Position {
    inode: u64,
    offset: u64,
}

impl Position {
    pub fn end_of(log: &Path) -> Self {
        let end = fs::metadata(log).map(|file| Self { inode: file.ino(), offset: file.len() });
        end.unwrap_or_default()
    }

    /// Gives `hear` each new line, without its time.
    pub fn read_on(&mut self, log: &Path, mut hear: impl FnMut(&str)) {
        let end = Self::end_of(log);
        if end.inode != self.inode || end.offset < self.offset {
            // logrotate has moved or copied it. What it has compressed is lost.
            // Where there was no log at all, the older one has been read.
            if self.inode != 0 {
                let _ = self.scan(&log.with_extension("log.1"), &mut hear);
            }
            *self = Self { inode: end.inode, offset: 0 };
        }
        if end.offset > self.offset
            && let Err(error) = self.scan(log, &mut hear)
        {
            tracing::warn!("cannot read {}: {error}", log.display());
        }
    }

    fn scan(&mut self, log: &Path, hear: &mut impl FnMut(&str)) -> io::Result<()> {
        let mut file = BufReader::new(File::open(log)?);
        file.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            if let Some((_, message)) = String::from_utf8_lossy(&line).split_once("] ") {
                hear(message.trim());
            }
            line.clear();
        }
        Ok(())
    }
}
