//! What the processor is, and how its threads group into cores and sockets.

use std::{
    collections::HashMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{Core, Cpu, ProbeFault, Socket};

use super::{record, sysfs};

/// Enough for the first processor. The kernel makes the rest only when it is read, which on x86
/// can interrupt every CPU.
const CPUINFO_HEAD: u64 = 4096;

pub fn probe(root: &Path, faults: &mut Vec<ProbeFault>) -> Cpu {
    let mut cpu = record(faults, "cpuinfo", read_identity(root)).unwrap_or_default();
    let directory = root.join("sys/devices/system/cpu");
    let online = sysfs::cpu_list(directory.join("online"));
    let is_online = |cpu: &u32| match &online {
        Some(online) => online.binary_search(cpu).is_ok(),
        None => sysfs::number(directory.join(format!("cpu{cpu}/online"))) != Some(0),
    };
    let (online, offline): (Vec<_>, _) =
        sysfs::numbered(&directory, "cpu").into_iter().partition(is_online);
    cpu.offline_cpus = offline;
    cpu.sockets = record(faults, "cpu", sockets(&directory, &online)).unwrap_or_default();
    cpu.efficiency_cpus =
        sysfs::cpu_list(root.join("sys/devices/cpu_atom/cpus")).unwrap_or_default();
    cpu
}

fn sockets(directory: &Path, online: &[u32]) -> Result<Vec<Socket>> {
    ensure!(!online.is_empty(), "{} lists no online CPU", directory.display());
    let mut sockets: Vec<Socket> = Vec::new();
    let mut socket_indexes = HashMap::new();
    let mut core_indexes = HashMap::new();
    for &cpu in online {
        let place = Place::read(directory.join(format!("cpu{cpu}/topology")))?;
        let socket = *socket_indexes.entry(place.package).or_insert_with(|| {
            sockets.push(Socket::default());
            sockets.len() - 1
        });
        let cores = &mut sockets[socket].cores;
        let core = *core_indexes.entry(place).or_insert_with(|| {
            cores.push(Core::default());
            cores.len() - 1
        });
        cores[core].cpus.push(cpu);
    }
    Ok(sockets)
}

/// Equal for the threads of one core. `core_id` alone repeats across the dies of a package, and
/// siblings alone would join the two cores of an AMD Bulldozer module.
#[derive(PartialEq, Eq, Hash)]
struct Place {
    package: u32,
    core_id: Option<i64>,
    first_sibling: u32,
}

impl Place {
    fn read(topology: PathBuf) -> Result<Self> {
        let first_of = |mask: &str| {
            let cpus = sysfs::cpu_mask(topology.join(mask))
                .or_else(|| sysfs::cpu_list(topology.join(format!("{mask}_list"))));
            let first = cpus.and_then(|cpus| cpus.first().copied());
            first.with_context(|| format!("cannot read {}", topology.join(mask).display()))
        };
        // The id is -1 where the firmware gives none.
        let package = sysfs::number(topology.join("physical_package_id"));
        Ok(Self {
            package: package.map_or_else(|| first_of("core_siblings"), Ok)?,
            core_id: sysfs::number(topology.join("core_id")),
            first_sibling: first_of("thread_siblings")?,
        })
    }
}

fn read_identity(root: &Path) -> Result<Cpu> {
    let path = root.join("proc/cpuinfo");
    let mut head = Vec::with_capacity(CPUINFO_HEAD as usize);
    File::open(&path)
        .and_then(|file| file.take(CPUINFO_HEAD).read_to_end(&mut head))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(identity(&String::from_utf8_lossy(&head)))
}

/// The architecture follows from the keys, so that a copy of another machine's files gives its own.
fn identity(cpuinfo: &str) -> Cpu {
    let field = |key| sysfs::field(cpuinfo, key);
    let text = |key| field(key).unwrap_or_default().to_owned();
    let words = |key| field(key).unwrap_or_default().split_whitespace().map(Into::into).collect();
    let number = |key| {
        let value = field(key).unwrap_or_default();
        let parsed = match value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => value.parse(),
        };
        parsed.unwrap_or(0)
    };

    if field("cpu family").is_some() {
        Cpu {
            architecture: "x86_64".into(),
            vendor: text("vendor_id"),
            family: number("cpu family"),
            model: number("model"),
            stepping: number("stepping"),
            model_name: text("model name"),
            flags: words("flags"),
            ..Cpu::default()
        }
    } else if field("CPU implementer").is_some() {
        Cpu {
            architecture: "aarch64".into(),
            vendor: text("CPU implementer"),
            family: number("CPU architecture"),
            model: number("CPU part"),
            stepping: number("CPU revision"),
            model_name: text("model name"),
            flags: words("Features"),
            ..Cpu::default()
        }
    } else if let Some(name) = field("cpu").filter(|name| name.starts_with("POWER")) {
        Cpu {
            architecture: "ppc64le".into(),
            vendor: "IBM".into(),
            model_name: name.split([',', ' ']).next().unwrap_or(name).into(),
            ..Cpu::default()
        }
    } else if field("isa").is_some_and(|isa| isa.starts_with("rv64")) {
        Cpu { architecture: "riscv64".into(), model_name: text("uarch"), ..Cpu::default() }
    } else {
        let architecture = std::env::consts::ARCH.into();
        Cpu { architecture, vendor: text("vendor_id"), flags: words("flags"), ..Cpu::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arm_numbers_are_hexadecimal() {
        let cpu = identity(
            "processor\t: 0\nFeatures\t: fp sve2\nCPU implementer\t: 0x41\n\
             CPU architecture: 8\nCPU part\t: 0xd4f\nCPU revision\t: 1\n",
        );
        assert_eq!((cpu.architecture.as_str(), cpu.vendor.as_str()), ("aarch64", "0x41"));
        assert_eq!((cpu.family, cpu.model, cpu.stepping), (8, 0xd4f, 1));
        assert_eq!(cpu.flags, ["fp", "sve2"]);
    }

    #[test]
    fn power_has_only_a_name() {
        let cpu = identity("processor\t: 0\ncpu\t\t: POWER9, altivec supported\nmodel\t: 8335\n");
        assert_eq!((cpu.architecture.as_str(), cpu.model_name.as_str()), ("ppc64le", "POWER9"));
        assert_eq!(cpu.model, 0);
    }
}
