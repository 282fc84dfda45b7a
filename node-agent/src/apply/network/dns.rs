//! The tenant network's name servers: through systemd-resolved, or where that does not run, as on
//! RHEL, through NetworkManager.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{apply::config::HEADER, files, programs::run};

const DROP_IN: &str = "/run/NetworkManager/conf.d/50-muster-dns.conf";
const RELOAD: [&str; 4] = ["nmcli", "general", "reload", "conf,dns-rc"];

pub fn set(device: &str, servers: &[String]) -> Result<()> {
    let has_resolved = Path::new("/run/systemd/resolve/stub-resolv.conf").exists();
    if has_resolved || run(&["nmcli", "general", "status"]).is_err() {
        let servers = servers.iter().map(String::as_str);
        run(&Vec::from_iter(["resolvectl", "dns", device].into_iter().chain(servers)))?;
        return run(&["resolvectl", "domain", device, "~."]).map(drop);
    }
    let text = format!("{HEADER}[global-dns-domain-*]\nservers={}\n", servers.join(","));
    let is_changed = files::replace(Path::new(DROP_IN), text.as_bytes(), 0o644, None)?;
    let in_use = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let is_in_use = |server: &String| in_use.split_whitespace().any(|word| word == server);
    if is_changed || !servers.iter().all(is_in_use) {
        // Without the file, the next pass reloads again.
        run(&RELOAD).inspect_err(|_| drop(files::remove(Path::new(DROP_IN))))?;
    }
    Ok(())
}

pub fn withdraw(device: &str) -> Result<()> {
    // Where this fails there is no systemd-resolved, so it never had the servers.
    run(&["resolvectl", "revert", device]).ok();
    remove_drop_in()
}

pub fn remove_drop_in() -> Result<()> {
    if Path::new(DROP_IN).exists() {
        files::remove(Path::new(DROP_IN))?;
        // One that is stopped reads its files when it starts.
        run(&RELOAD).ok();
    }
    Ok(())
}
