//! Erases a whole disk, and reads it back to be sure.
//!
//! A mark is written to its start first and cleared last. So a disk whose erasure was cut short is
//! not blank, also on a machine that keeps nothing across a reboot.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    libc,
};

use crate::programs::{self, BULK_DEADLINE, run};

pub const MARK: &[u8] = b"Muster began to erase this disk, and has not finished.\n";
const BLOCK: u64 = 1 << 20;
/// Each is erased and checked before the next.
const PIECE: u64 = 1 << 30;

struct Device<'a> {
    path: &'a str,
    file: File,
}

pub fn erase(path: &str, percent: &AtomicU64) -> Result<()> {
    // The kernel refuses this for a disk in use, and lets nobody mount or format it meanwhile.
    let opened = File::options().read(true).write(true).custom_flags(libc::O_EXCL).open(path);
    let mut file = opened.map_err(|error| match error.raw_os_error() {
        Some(libc::EBUSY) => {
            anyhow!("{path} is in use: mounted, swap, or part of a RAID or of LVM")
        }
        _ => anyhow!("cannot open {path}: {error}"),
    })?;
    let size = file.seek(SeekFrom::End(0))?;
    let device = Device { path, file };
    device.erase(size, percent).with_context(|| format!("{path} is not erased"))?;
    drop(device);
    // The kernel forgets the old partitions. This fails for a device that can have none.
    run(&["blockdev", "--rereadpt", path]).ok();
    Ok(())
}

impl Device<'_> {
    fn erase(&self, size: u64, percent: &AtomicU64) -> Result<()> {
        let first = 0..BLOCK.min(size);
        let mut marked = MARK.to_vec();
        marked.resize(first.end as usize, 0);
        self.file.write_all_at(&marked, 0)?;
        self.file.sync_all()?;
        for piece in split(first.end..size, PIECE) {
            self.clear(&piece)?;
            percent.store(piece.end * 100 / size, Ordering::Relaxed);
        }
        self.clear(&first)
    }

    fn clear(&self, range: &Range<u64>) -> Result<()> {
        // It also reaches the copies that flash keeps. Few devices have it, and it need not zero.
        self.discard("--secure", range).ok();
        if self.discard("--zeroout", range).is_ok() && self.is_zero(range)? {
            return Ok(());
        }
        self.overwrite(range)?;
        ensure!(self.is_zero(range)?, "it still has data after byte {}", range.start);
        Ok(())
    }

    fn discard(&self, how: &str, range: &Range<u64>) -> Result<String> {
        let offset = format!("--offset={}", range.start);
        let length = format!("--length={}", range.end - range.start);
        let mut argv = vec!["blkdiscard", how, &offset, &length, self.path];
        // From util-linux 2.36 on, it would stop at this process's own claim.
        if programs::run(&["blkdiscard", "--help"])?.contains("--force") {
            argv.insert(1, "--force");
        }
        programs::run_within(BULK_DEADLINE, &argv)
    }

    fn overwrite(&self, range: &Range<u64>) -> Result<()> {
        let zeros = vec![0; BLOCK as usize];
        for block in split(range.clone(), BLOCK) {
            let written =
                self.file.write_all_at(&zeros[..(block.end - block.start) as usize], block.start);
            written.with_context(|| format!("cannot write at byte {}", block.start))?;
        }
        Ok(())
    }

    /// Asks the device, not the page cache.
    fn is_zero(&self, range: &Range<u64>) -> Result<bool> {
        self.file.sync_all()?;
        posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        let zeros = vec![0; BLOCK as usize];
        let mut buffer = zeros.clone();
        for block in split(range.clone(), BLOCK) {
            let found = &mut buffer[..(block.end - block.start) as usize];
            let read = self.file.read_exact_at(found, block.start);
            read.with_context(|| format!("cannot read at byte {}", block.start))?;
            if !zeros.starts_with(found) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn split(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(length as usize).map(move |start| start..end.min(start + length))
}
