//! A join token that is left on a node would let whoever reads it enrol another.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Result;
use nix::unistd::geteuid;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::files::{self, Owner};

/// `given` is the token's own file. That is only closed, since other nodes may share it.
pub async fn put_away(
    token: String,
    given: Option<PathBuf>,
    to_erase: Vec<PathBuf>,
    mut connected: watch::Receiver<bool>,
) {
    if let Some(file) = given
        && let Err(error) = close(&file)
    {
        warn!("others can read the join token in {}: {error:#}", file.display());
    }
    if connected.wait_for(|is_connected| *is_connected).await.is_err() {
        return;
    }
    for file in to_erase.iter().filter(|file| file.exists()) {
        if let Err(error) = erase(&token, file) {
            warn!("the join token stays in {}: {error:#}", file.display());
        }
    }
}

fn close(file: &Path) -> Result<()> {
    let Ok(found) = fs::metadata(file) else { return Ok(()) };
    if found.is_file() && found.mode() & 0o044 != 0 {
        // Another owner's mode may be what lets this agent read it.
        anyhow::ensure!(geteuid().is_root() || found.uid() == geteuid().as_raw(), "delete it");
        fs::set_permissions(file, Permissions::from_mode(found.mode() & 0o700))?;
        info!("only its owner can now read {}", file.display());
    }
    Ok(())
}

fn erase(token: &str, file: &Path) -> Result<()> {
    let file = file.canonicalize()?;
    let (text, found) = (fs::read_to_string(&file)?, fs::metadata(&file)?);
    if text.contains(token) {
        let owner = Owner { uid: found.uid(), gid: found.gid() };
        let rest = without(&text, token);
        files::replace(&file, rest.as_bytes(), found.mode() & 0o777, Some(owner))?;
        info!("erased the join token from {}", file.display());
    }
    Ok(())
}

/// A flag that lost its value would keep the agent from starting.
fn without(text: &str, token: &str) -> String {
    let parts = Vec::from_iter(text.split(token));
    let (last, earlier) = parts.split_last().expect("a split has a part");
    let without_flag = |part: &&str| {
        let quote = part.chars().last().filter(|last| ['"', '\''].contains(last));
        let bare = part.trim_end_matches(['"', '\'', ' ', '\t', '=']).strip_suffix("--token");
        match (bare, quote) {
            (Some(before), None) => before.to_owned(),
            // What is left is an empty token, which counts as none.
            _ => (*part).to_owned(),
        }
    };
    earlier.iter().map(without_flag).collect::<String>() + last
}

#[cfg(test)]
mod tests {
    use super::without;

    #[test]
    fn a_flag_goes_with_its_token() {
        assert_eq!(without("MUSTER_TOKEN=T1\nA=b\n", "T1"), "MUSTER_TOKEN=\nA=b\n");
        assert_eq!(without("O=--token T1 --manage-host", "T1"), "O= --manage-host");
        assert_eq!(without("O=--token=T1", "T1"), "O=");
        assert_eq!(without("O=--token 'T1'", "T1"), "O=--token ''");
    }
}
