//! Whether Muster's programs can run on an image's C library.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use super::{muster_layer::PROGRAMS, tree::Tree};

const PLACES: [&str; 2] = ["usr/lib/x86_64-linux-gnu/libc.so.6", "usr/lib64/libc.so.6"];

pub fn check(tree: &Tree, binaries: &Path) -> Result<()> {
    let library = PLACES.iter().find_map(|place| newest_version(&tree.read(place)?));
    let has = library.context("no GNU C library for x86-64, which Muster's programs need")?;
    let programs = PROGRAMS.iter().filter_map(|name| fs::read(binaries.join(name)).ok());
    let needs = programs.filter_map(|program| newest_version(&program)).max().unwrap_or(0);
    ensure!(
        has >= needs,
        "its C library is glibc 2.{has}, and this build of Muster needs 2.{needs}; import it with \
         Muster's packages, which need 2.28"
    );
    Ok(())
}

/// N of the newest `GLIBC_2.N` that a library defines or a program asks for.
fn newest_version(elf: &[u8]) -> Option<u32> {
    let file = object::File::parse(elf).ok()?;
    let names = file.section_by_name(".dynstr")?.data().ok()?.split(|byte| *byte == 0);
    let versions = names.filter_map(|name| str::from_utf8(name).ok()?.strip_prefix("GLIBC_2."));
    versions.filter_map(|version| version.split('.').next()?.parse().ok()).max()
}
