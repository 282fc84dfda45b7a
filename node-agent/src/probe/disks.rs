//! Fixed, physical disks.

use std::path::Path;

use muster_proto::v1::Disk;

use super::sysfs;

/// sysfs counts in these, whatever the disk's own sector size.
const SECTOR_BYTES: u64 = 512;

pub fn probe(root: &Path) -> Vec<Disk> {
    let directory = root.join("sys/block");
    let disk = |name: String| {
        let path = directory.join(&name);
        let is_set = |flag| sysfs::number(path.join(flag)) == Some(1);
        // Removable ones include a BMC's virtual media; hidden ones are NVMe paths.
        if !path.join("device").exists() || is_set("removable") || is_set("hidden") {
            return None;
        }
        let sectors = sysfs::number::<u64>(path.join("size")).filter(|&sectors| sectors > 0)?;
        let serial = ["device/serial", "serial", "device/wwid"]
            .iter()
            .find_map(|file| sysfs::text(path.join(file)));
        Some(Disk {
            size_bytes: sectors.saturating_mul(SECTOR_BYTES),
            model: sysfs::text(path.join("device/model")).unwrap_or_default(),
            serial: serial.unwrap_or_default(),
            rotational: is_set("queue/rotational"),
            name,
        })
    };
    sysfs::entries(&directory).into_iter().filter_map(disk).collect()
}
