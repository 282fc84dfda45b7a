//! Finds the programs that firmware fetches first, and gathers them in a folder that dnsmasq can
//! read: iPXE, and for Secure Boot, Debian's signed shim and GRUB.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    net::SocketAddrV4,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, ensure};
use muster_model::boot::Provisioning;

use super::boot_scripts;

pub const IPXE_BIOS: &str = "undionly.kpxe";
pub const IPXE_UEFI: &str = "snponly.efi";
pub const SHIM: &str = "shimx64.efi";
/// The name that shim asks for, and the one that GRUB does.
pub const GRUB: &str = "grubx64.efi";
pub const GRUB_CONFIG: &str = "grub/grub.cfg";
/// Shim starts it when a key waits to be enrolled, and without it turns the machine off.
pub const MOK_MANAGER: &str = "mmx64.efi";

const PACKAGED_GRUB: &str = "usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed";
/// Each signed program's name for firmware, and its place in Debian's packages.
const SIGNED: [(&str, &str); 3] = [
    (SHIM, "usr/lib/shim/shimx64.efi.signed"),
    (GRUB, PACKAGED_GRUB),
    (MOK_MANAGER, "usr/lib/shim/mmx64.efi.signed"),
];
const DEBIAN_CA: &str = "Debian Secure Boot CA";
/// Debian's signed 2.06 has no HTTP, and loads no initrd of 1 GiB.
const OLDEST_GRUB: (u32, u32) = (2, 12);

/// Where the loaders are. Two are equal as long as no signed file has come, gone or changed.
#[derive(Debug, Clone, PartialEq)]
pub struct Loaders {
    ipxe_folder: PathBuf,
    /// Where the site unpacks Debian's packages, if its server does not run Debian 13.
    unpacked: PathBuf,
    root: PathBuf,
    modified: [Option<SystemTime>; SIGNED.len()],
}

pub struct Signed {
    programs: BTreeMap<&'static str, Vec<u8>>,
    pub grub_version: String,
}

/// A folder of loaders, which goes when this is dropped.
pub struct Gathered {
    folder: PathBuf,
    pub has_signed: bool,
}

impl Loaders {
    /// A site with an iPXE of its own may have signed it, so this host's shim does not displace it.
    pub fn find(state_dir: &Path, network: &Provisioning) -> Self {
        let unpacked = state_dir.join("loaders");
        let root = match unpacked.exists() || network.has_own_ipxe() {
            true => unpacked.clone(),
            false => "/".into(),
        };
        let modified = SIGNED
            .map(|(_, file)| fs::metadata(root.join(file)).and_then(|file| file.modified()).ok());
        Self { ipxe_folder: (*network.ipxe_folder).into(), unpacked, root, modified }
    }

    /// Whether the signed files are there, whole or not.
    pub fn may_be_signed(&self) -> bool {
        self.modified.iter().all(Option::is_some)
    }

    pub fn check_ipxe(&self) -> Result<()> {
        for loader in [IPXE_BIOS, IPXE_UEFI] {
            let path = self.ipxe_folder.join(loader);
            ensure!(path.exists(), "no {}; install the package ipxe", path.display());
        }
        Ok(())
    }

    /// The error says why machines with Secure Boot on cannot boot.
    pub fn signed(&self) -> Result<Signed> {
        let read = |(name, file)| {
            let path = self.root.join(file);
            let shown = path.display();
            let content = fs::read(&path).with_context(|| format!("cannot read {shown}"))?;
            ensure!(is_debians(&content), "{shown} is not Debian's signed one, or is cut short");
            Ok((name, content))
        };
        let programs: BTreeMap<_, _> = SIGNED.into_iter().map(read).collect::<Result<_>>()?;
        let path = self.root.join(PACKAGED_GRUB);
        let (major, minor) = grub_version(&programs[GRUB])
            .ok_or_else(|| anyhow!("{} names no version", path.display()))?;
        let grub_version = format!("{major}.{minor:02}");
        ensure!(
            (major, minor) >= OLDEST_GRUB,
            "{} is GRUB {grub_version}, which has no HTTP",
            path.display()
        );
        Ok(Signed { programs, grub_version })
    }

    /// The command that gets the signed loaders, without touching how this host itself boots.
    pub fn how_to_get_signed(&self) -> String {
        let folder = format!("'{}'", self.unpacked.display().to_string().replace('\'', r"'\''"));
        format!(
            "rm -rf {folder}; mmdebstrap --variant=extract \
             --include=shim-signed,grub-efi-amd64-signed trixie {folder}"
        )
    }

    pub fn gather(&self, folder: &Path, server: SocketAddrV4) -> Result<Gathered> {
        self.check_ipxe()?;
        let signed = self.signed().inspect_err(|why| tracing::info!("no Secure Boot: {why:#}"));
        let gathered = Gathered { folder: folder.into(), has_signed: signed.is_ok() };
        (self.fill(folder, signed.ok(), server))
            .with_context(|| format!("cannot put the boot loaders in {}", folder.display()))?;
        Ok(gathered)
    }

    fn fill(&self, folder: &Path, signed: Option<Signed>, server: SocketAddrV4) -> Result<()> {
        let make_public = |folder: &Path| {
            fs::create_dir(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))
        };
        make_public(folder)?;
        if let Some(Signed { programs, .. }) = signed {
            make_public(&folder.join("grub"))?;
            let config = boot_scripts::grub_start(server).into_bytes();
            for (name, content) in programs.into_iter().chain([(GRUB_CONFIG, config)]) {
                fs::write(folder.join(name), content)?;
                fs::set_permissions(folder.join(name), Permissions::from_mode(0o644))?;
            }
        }
        for entry in fs::read_dir(&self.ipxe_folder)? {
            let entry = entry?;
            let link = folder.join(entry.file_name());
            if !link.exists() {
                symlink(entry.path(), link)?;
            }
        }
        Ok(())
    }
}

impl Drop for Gathered {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Whether an EFI program is signed, whole, and names Debian's CA. Only firmware checks signatures.
pub fn is_debians(program: &[u8]) -> bool {
    let word = |at: usize| Some(u32::from_le_bytes(*program.get(at..)?.first_chunk()?) as usize);
    // The header's offset, and in that header the offset and size of the certificate table.
    let signature = word(0x3c).and_then(|header| word(header + 168).zip(word(header + 172)));
    signature.is_some_and(|(start, size)| size > 0 && start + size <= program.len())
        && String::from_utf8_lossy(program).contains(DEBIAN_CA)
}

/// From its SBAT section.
fn grub_version(program: &[u8]) -> Option<(u32, u32)> {
    let text = String::from_utf8_lossy(program);
    let (_, version) = text.split_once(",Free Software Foundation,grub,")?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
