//! One machine. A shell script is its power button, so that a BMC emulator can press it too.

use std::{
    fs,
    io::{self, Write},
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::ip;

const OVMF: &str = "/usr/share/ovmf/OVMF.fd";
const OVMF_SECURE: &str = "/usr/share/OVMF/OVMF_CODE_4M.secboot.fd";
const MICROSOFTS_KEYS: &str = "/usr/share/OVMF/OVMF_VARS_4M.ms.fd";
const DISK_BYTES: u64 = 1 << 30;

static TAPS: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq)]
pub enum Firmware {
    /// SeaBIOS, with the iPXE in the card's ROM.
    Bios,
    /// OVMF's own PXE client, with Secure Boot off.
    Uefi,
    /// The same with Secure Boot on, and Microsoft's keys.
    SecurePxe,
    /// Secure Boot on, and HTTP boot in place of PXE.
    SecureHttp,
}

pub struct GuestSpec<'a> {
    /// Also its serial number.
    pub name: &'a str,
    pub firmware: Firmware,
    pub memory_mib: u32,
    /// Each port's bridge and MAC, in PCI order.
    pub ports: &'a [(&'a str, &'a str)],
    /// An index into `ports`.
    pub boot_port: usize,
    /// The serial number of each blank disk.
    pub disks: &'a [&'a str],
}

/// Starts powered off, and loses its power when dropped.
pub struct Guest {
    folder: PathBuf,
}

impl Firmware {
    /// Returns QEMU's options.
    fn install(self, folder: &Path) -> Result<String> {
        let missing = |file| format!("no {file}; install the package ovmf");
        match self {
            Self::Bios => return Ok(String::new()),
            Self::Uefi => {
                ensure!(Path::new(OVMF).exists(), missing(OVMF));
                return Ok(format!(" -bios {OVMF}"));
            }
            Self::SecurePxe | Self::SecureHttp => {}
        }
        fs::copy(MICROSOFTS_KEYS, folder.join("vars.fd")).context(missing(MICROSOFTS_KEYS))?;
        let has_pxe = if self == Self::SecurePxe { "y" } else { "n" };
        Ok(format!(
            " -machine smm=on -global driver=cfi.pflash01,property=secure,value=on \
             -drive if=pflash,format=raw,readonly=on,file={OVMF_SECURE} \
             -drive if=pflash,format=raw,file=vars.fd \
             -fw_cfg name=opt/org.tianocore/IPv4PXESupport,string={has_pxe} \
             -fw_cfg name=opt/org.tianocore/IPv6PXESupport,string=n"
        ))
    }
}

impl Guest {
    pub fn new(parent: &Path, spec: &GuestSpec) -> Result<Self> {
        let GuestSpec { name, firmware, memory_mib, .. } = spec;
        Command::new("qemu-system-x86_64")
            .arg("--version")
            .output()
            .context("cannot run QEMU; install the package qemu-system-x86")?;
        let folder = parent.join(name);
        fs::create_dir_all(&folder)?;
        let mut options = format!(
            "-machine q35,accel=tcg -cpu Nehalem -m {memory_mib} -nodefaults -display none \
             -smbios type=1,serial={name} -device virtio-rng-pci -boot strict=on \
             -chardev file,id=console,path=console.log,append=on -serial chardev:console \
             -serial unix:ttyS1,server=on,wait=off"
        );
        options += &firmware.install(&folder)?;
        for (number, (bridge, mac)) in spec.ports.iter().enumerate() {
            let tap = format!("tap{}", TAPS.fetch_add(1, Ordering::Relaxed));
            ip(&format!("tuntap add {tap} mode tap"))?;
            ip(&format!("link set {tap} master {bridge} up"))?;
            let boots = match (number == spec.boot_port, firmware) {
                (true, Firmware::Bios) => "bootindex=1",
                (true, _) => "bootindex=1,romfile=",
                (false, _) => "romfile=",
            };
            options += &format!(
                " -netdev tap,id=n{number},ifname={tap},script=no,downscript=no \
                 -device virtio-net-pci,netdev=n{number},mac={mac},{boots}"
            );
        }
        for serial in spec.disks {
            fs::File::create(folder.join(serial))?.set_len(DISK_BYTES)?;
            options += &format!(
                " -drive file={serial},format=raw,if=none,id={serial} \
                 -device virtio-blk-pci,drive={serial},serial={serial}"
            );
        }

        let guest = Self { folder };
        fs::write(guest.power_script(), power_script(&options))?;
        fs::set_permissions(guest.power_script(), fs::Permissions::from_mode(0o755))?;
        Ok(guest)
    }

    /// Gives it a TPM 2.0 with an endorsement key of its own, from its next power-on.
    pub fn with_tpm(self) -> Result<Self> {
        Command::new("swtpm")
            .arg("--version")
            .output()
            .context("cannot run swtpm; install the package swtpm")?;
        fs::create_dir(self.folder.join("tpm"))?;
        Ok(self)
    }

    /// Takes `on`, `off` or `status`, which prints `on` or `off`.
    pub fn power_script(&self) -> PathBuf {
        self.folder.join("power")
    }

    pub fn power_on(&self) -> Result<()> {
        self.press("on").map(drop)
    }

    pub fn cut_power(&self) -> Result<()> {
        self.press("off").map(drop)
    }

    pub fn is_on(&self) -> Result<bool> {
        Ok(self.press("status")?.trim() == "on")
    }

    /// All that its serial port has printed, over every boot.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("console.log")).unwrap_or_default())
            .replace(['\x1b', '\r'], "")
    }

    /// At its second serial port, which firmware reads too.
    pub fn type_in(&self, keys: &str) -> Result<()> {
        let mut port = UnixStream::connect(self.folder.join("ttyS1"))?;
        port.write_all(keys.as_bytes())?;
        // QEMU drops what the machine has not read when the socket closes.
        port.set_read_timeout(Some(Duration::from_secs(2)))?;
        io::copy(&mut port, &mut io::sink()).ok();
        Ok(())
    }

    fn press(&self, button: &str) -> Result<String> {
        let output = Command::new("sh").arg(self.power_script()).arg(button).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.cut_power();
        if thread::panicking() {
            let console = self.console();
            let lines = Vec::from_iter(console.lines());
            let last = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- console of {}\n{last}", self.folder.display());
        }
    }
}

/// A process counts as the guest only while it holds the pid file open, as ids are used again.
fn power_script(options: &str) -> String {
    format!(
        r#"#!/bin/sh
set -eu
cd "$(dirname "$0")"
is_on() {{ [ -s pid ] && [ "$(readlink "/proc/$(cat pid)/fd/"* | grep -cx "$PWD/pid")" != 0 ]; }}
has_tpm() {{ [ -s tpm/pid ] && grep -qsF "$PWD/tpm" "/proc/$(cat tpm/pid)/cmdline"; }}
stop_tpm() {{ while has_tpm; do kill -KILL "$(cat tpm/pid)" || true; sleep 0.2; done; }}
start() {{
    if [ -d tpm ]; then
        stop_tpm
        swtpm socket --tpm2 --daemon --terminate --tpmstate "dir=$PWD/tpm" --pid "file=$PWD/tpm/pid" \
            --ctrl "type=unixio,path=$PWD/tpm/socket" >/dev/null
        set -- -chardev socket,id=tpm,path=tpm/socket -tpmdev emulator,id=tpm,chardev=tpm \
            -device tpm-tis,tpmdev=tpm
    fi
    qemu-system-x86_64 -daemonize -pidfile "$PWD/pid" {options} "$@"
}}
case $1 in
on) is_on || start 2>qemu.log || {{ cat qemu.log >&2; exit 1; }} ;;
off) while is_on; do kill -KILL "$(cat pid)" || true; sleep 0.2; done; stop_tpm ;;
status) if is_on; then echo on; else echo off; fi ;;
esac
"#
    )
}
