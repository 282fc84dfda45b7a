//! What is on each disk, and formatting a blank one.

mod erase;
mod report;

use std::{collections::HashMap, fs::File, io::Read};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::v1::{DiskState, HeadDisk};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

pub use self::report::report_disks;
use crate::programs::{self, BULK_DEADLINE, End, USUAL_DEADLINE, run, run_within};

/// blkid's exit status when it recognises nothing.
const NOTHING_FOUND: i32 = 2;

#[derive(Deserialize)]
struct Listing {
    blockdevices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    name: String,
    serial: Option<String>,
    model: Option<String>,
    #[serde(deserialize_with = "number")]
    size: u64,
    #[serde(deserialize_with = "number")]
    ro: u64,
    #[serde(deserialize_with = "number")]
    rm: u64,
}

/// util-linux before 2.33, as on RHEL 8, prints numbers and flags as strings.
fn number<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(input)?;
    let number = match &value {
        Value::Bool(flag) => Some(u64::from(*flag)),
        Value::String(text) => text.parse().ok(),
        other => other.as_u64(),
    };
    number.ok_or_else(|| de::Error::custom(format!("lsblk gave {value} for a number")))
}

/// The writable disks that are neither removable nor, like a BMC's virtual media, empty.
pub fn list() -> Result<Vec<DiskState>> {
    let columns = "NAME,SERIAL,MODEL,SIZE,RO,RM";
    let listing = run(&["lsblk", "--json", "--nodeps", "--bytes", "--output", columns])?;
    let devices = serde_json::from_str::<Listing>(&listing)?.blockdevices;
    let mut disks = Vec::new();
    for device in
        devices.into_iter().filter(|device| device.ro == 0 && device.rm == 0 && device.size > 0)
    {
        let text = |it: Option<String>| it.unwrap_or_default().trim().to_owned();
        let mut disk = DiskState {
            name: device.name,
            serial: text(device.serial),
            model: text(device.model),
            size_bytes: device.size,
            ..DiskState::default()
        };
        if !disk.name.starts_with("zram") {
            probe(&mut disk).unwrap_or_else(|error| disk.content = format!("unreadable: {error}"));
            disks.push(disk);
        }
    }
    Ok(disks)
}

/// Reads the disk itself, since udev's records can be stale.
fn probe(disk: &mut DiskState) -> Result<()> {
    let path = path(disk);
    // blkid also finds nothing on a disk that it cannot read.
    let mut sector = [0; 512];
    File::open(&path)?.read_exact(&mut sector)?;
    if sector.starts_with(erase::MARK) {
        disk.content = "partly erased".to_owned();
        return Ok(());
    }
    let mut blkid = programs::command("blkid")?;
    blkid.args(["--probe", "--output", "export", &path]);
    let output = programs::wait_for(blkid, USUAL_DEADLINE)?;
    let End::Exited(status) = output.end else { return Err(output.end.into()) };
    if status.code() == Some(NOTHING_FOUND) && output.stderr.is_empty() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let found: HashMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
    let value = |keys: &[&str]| keys.iter().find_map(|key| found.get(key)).map(|it| it.to_string());
    disk.content = value(&["TYPE", "PTTYPE"]).unwrap_or_else(|| "unknown data".to_owned());
    disk.uuid = value(&["UUID", "PTUUID"]).unwrap_or_default();
    disk.label = value(&["LABEL"]).unwrap_or_default();
    Ok(())
}

pub fn path(disk: &DiskState) -> String {
    format!("/dev/{}", disk.name)
}

/// The device with the cluster's file system, which is made first if the cluster `is_new`.
pub fn find_or_format(wanted: &HeadDisk, is_new: bool) -> Result<String> {
    let disks = list()?;
    if let Some(own) = disks.iter().find(|disk| disk.uuid == wanted.uuid) {
        return Ok(path(own));
    }
    ensure!(
        is_new,
        "no disk holds the file system {}, and Slurm would lose its jobs without it: put the disk back",
        wanted.uuid
    );
    let mut chosen = Vec::from_iter(disks.iter().filter(|disk| disk.serial == wanted.serial));
    // Names can change from one boot to the next, but serials can be blank or shared.
    if chosen.len() > 1 || wanted.serial.is_empty() {
        chosen.retain(|disk| disk.name == wanted.name);
    }
    let [disk] = chosen[..] else { bail!("the disk {} is gone", wanted.name) };
    ensure!(
        disk.content.is_empty(),
        "the disk {} is not blank ({}); `muster machine wipe` erases it",
        disk.name,
        disk.content
    );
    let device = path(disk);
    run_within(
        BULK_DEADLINE,
        &["mkfs.ext4", "-q", "-E", "nodiscard", "-U", &wanted.uuid, "-L", &wanted.label, &device],
    )?;
    Ok(device)
}

/// The device of a disk, if it still is as the admin saw it.
pub fn find_unchanged(seen: &DiskState) -> Result<String> {
    let disks = list()?;
    let is_same = |disk: &&DiskState| {
        (&disk.name, &disk.serial) == (&seen.name, &seen.serial)
            && (seen.uuid.is_empty() || disk.uuid == seen.uuid)
    };
    let disk = disks.iter().find(is_same);
    let disk = disk.with_context(|| format!("the disk {} has changed; look again", seen.name))?;
    Ok(path(disk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_listings_read_alike() {
        for fields in [r#""size":"512","ro":"0","rm":"1""#, r#""size":512,"ro":false,"rm":true"#] {
            let device: Device =
                serde_json::from_str(&format!(r#"{{"name":"sda",{fields}}}"#)).unwrap();
            assert_eq!((device.size, device.ro, device.rm), (512, 0, 1));
        }
    }
}
