//! Gets Muster's settings to sshd: by a drop-in, and where sshd reads none, as on RHEL 8, by marked
//! blocks in its own file.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, ensure};

use super::marked_block::{has_block, marked, with_block};
use crate::{apply::machine::Machine, files};

const MAIN: &str = "/etc/ssh/sshd_config";
const DROP_IN: &str = "/etc/ssh/sshd_config.d/50-muster.conf";

/// In `config`, all that is global comes before the first `Match`.
pub fn write(machine: &mut Machine, config: &str) -> Result<()> {
    // Even where it is not read, it tells that this step has something to take back.
    machine.write(Path::new(DROP_IN), config.as_bytes(), 0o644, None)?;
    let old = fs::read_to_string(MAIN).with_context(|| format!("cannot read {MAIN}"))?;
    let of_site = with_block(&old, "");
    if reads_drop_ins(&of_site) {
        return remove();
    }
    ensure!(
        !machine.record.files.contains_key(Path::new(MAIN)),
        "the profile's {MAIN} must begin with `Include /etc/ssh/sshd_config.d/*.conf`"
    );
    replace(&around(&of_site, config))
}

pub fn remove() -> Result<()> {
    let old = fs::read_to_string(MAIN).unwrap_or_default();
    if has_block(&old) { replace(&with_block(&old, "")) } else { Ok(()) }
}

fn reads_drop_ins(text: &str) -> bool {
    let is_include = |line: &str| line.trim_start().to_ascii_lowercase().starts_with("include");
    text.lines().any(|line| is_include(line) && line.contains("sshd_config.d/*"))
}

/// A `Match` lasts until the next, so the site's global settings cannot follow Muster's.
fn around(of_site: &str, config: &str) -> String {
    let (global, matches) =
        config.split_at(config.find("\nMatch ").map_or(config.len(), |at| at + 1));
    let line_end = if of_site.ends_with('\n') { "" } else { "\n" };
    // What the site appends later is for everyone again.
    [&marked(global), of_site, line_end, &marked(&format!("{matches}Match all\n"))].concat()
}

fn replace(text: &str) -> Result<()> {
    let path = Path::new(MAIN).canonicalize()?;
    files::replace(&path, text.as_bytes(), fs::metadata(&path)?.mode() & 0o7777, None).map(drop)
}
