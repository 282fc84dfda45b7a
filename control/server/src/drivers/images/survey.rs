//! Looks a root filesystem over before it is packed, and tells all that it lacks at once.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use muster_model::{boot::GpuDriver, names::PlainPath};
use serde::Serialize;

use super::{
    KernelArg, Origin, Target,
    distribution::{self, EXPECTED, Family, NETWORKD, Packages, REQUIRED, RESOLVER_OF_NETWORKD},
    glibc, gpu_driver,
    kernel::Kernel,
    slurm,
    tree::Tree,
};

const BUSYBOXES: [&str; 3] = ["/usr/bin/busybox", "/usr/sbin/busybox", "/bin/busybox"];
/// What distributions put in /etc/shadow where there is no password.
const NO_PASSWORD: [&str; 6] = ["", "locked", "unprovisioned", "LOCK", "LK", "NP"];

/// What an admin says of a filesystem, where it cannot be found out.
#[derive(Default, clap::Args)]
pub struct Hints {
    /// The kernel. With --from, a path inside the image [default: its only one]
    #[arg(long, value_name = "FILE")]
    pub kernel: Option<PathBuf>,
    /// A statically linked busybox [default: its own, or else this server's]
    #[arg(long, value_name = "FILE")]
    pub busybox: Option<PathBuf>,
    /// Its Slurm [default: what its `slurmd -V` says]
    #[arg(long, value_name = "VERSION")]
    pub slurm_version: Option<String>,
    /// The folder inside it that holds sbin/slurmd [default: its only one, in /usr or /opt]
    #[arg(long, value_name = "DIR")]
    pub slurm_prefix: Option<PlainPath>,
    /// A word for the kernel's command line. May be repeated
    #[arg(long = "kernel-arg", value_name = "ARG", value_parser = |text: &str| KernelArg::try_from(text.to_owned()))]
    pub kernel_args: Vec<KernelArg>,
}

/// Whether to look for a GPU driver, and refuse one that could not work.
#[derive(Clone, Copy, Serialize)]
pub enum GpuCheck {
    Run,
    Skip,
}

/// A filesystem that lacks nothing.
pub struct Survey {
    pub tree: Tree,
    pub kernel: Kernel,
    pub boot_modules: Vec<PathBuf>,
    pub busybox: Vec<u8>,
    pub slurm_prefix: Option<String>,
    pub slurm_version: String,
    pub gpu_driver: GpuDriver,
}

struct Findings {
    family: Option<Family>,
    lacks: Vec<String>,
    to_install: Vec<&'static str>,
}

impl Survey {
    pub fn of(tree: Tree, origin: Origin, hints: &Hints, target: &Target) -> Result<Self> {
        let mut findings = Findings { family: None, lacks: Vec::new(), to_install: Vec::new() };
        findings.family = findings.take(Family::of(&tree));
        findings.take(glibc::check(&tree, target.binaries));
        for need in REQUIRED.iter().filter(|need| !need.is_met_by(&tree)) {
            findings.lack(&format!("no {}", need.what), need.packages);
        }
        let kernel = findings.kernel(&tree, origin, hints);
        let boot_modules = kernel.as_ref().and_then(|kernel| {
            let modules = kernel.boot_modules(&tree);
            modules.map_err(|error| findings.lack(&error.to_string(), distribution::KERNEL)).ok()
        });
        let busybox = findings.take(busybox(&tree, hints.busybox.as_deref()));
        let slurm = findings.slurm(&tree, origin, hints);
        let gpu_driver = match (target.gpu_check, &kernel) {
            (GpuCheck::Run, Some(kernel)) => {
                findings.take(gpu_driver::inspect(&tree, &kernel.release).context(
                    "the GPU driver would not work (--no-gpu-check makes the image anyway)",
                ))
            }
            _ => Some(GpuDriver::Unknown),
        };
        findings.lacks.extend(passwords(&tree));
        match (selinux(&tree, &hints.kernel_args), origin) {
            (Err(error), Origin::Site) => eprintln!("warning: {error}"),
            (outcome, _) => drop(findings.take(outcome)),
        }
        findings.warn(&tree, kernel.as_ref());

        let survey = || {
            let (slurm_prefix, slurm_version) = slurm?;
            Some(Self {
                tree,
                kernel: kernel?,
                boot_modules: boot_modules?,
                busybox: busybox?,
                slurm_prefix,
                slurm_version,
                gpu_driver: gpu_driver?,
            })
        };
        survey().filter(|_| findings.lacks.is_empty()).with_context(|| findings.report())
    }
}

impl Findings {
    fn take<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.lacks.push(format!("{error:#}"))).ok()
    }

    fn lack(&mut self, what: &str, packages: Packages) {
        self.lacks.push(self.with_packages(what, packages));
        let names = self.family.map(|family| packages.of(family));
        self.to_install.extend(names.filter(|names| !self.to_install.contains(names)));
    }

    fn with_packages(&self, what: &str, packages: Packages) -> String {
        match self.family {
            Some(family) => format!("{what} (install {})", packages.of(family)),
            None => what.to_owned(),
        }
    }

    fn kernel(&mut self, tree: &Tree, origin: Origin, hints: &Hints) -> Option<Kernel> {
        let Some(given) = &hints.kernel else {
            let found = self.take(Kernel::only_one_in(tree))?;
            if found.is_none() {
                self.lack("no x86-64 kernel in /boot or /usr/lib/modules", distribution::KERNEL);
            }
            return found;
        };
        let on_host = Some(given.clone()).filter(|file| origin == Origin::Site && file.exists());
        let file = on_host.or_else(|| tree.file(given));
        let file = self.take(file.with_context(|| format!("no kernel {}", given.display())))?;
        self.take(Kernel::read(&file))
    }

    /// Its prefix and its version. With a given version, Slurm may come from a shared folder.
    fn slurm(
        &mut self,
        tree: &Tree,
        origin: Origin,
        hints: &Hints,
    ) -> Option<(Option<String>, String)> {
        if let (Some(prefix), Some(version)) = (&hints.slurm_prefix, &hints.slurm_version) {
            return Some((Some(prefix.to_string()), version.clone()));
        }
        let prefix = self.take(slurm::prefix(tree, hints.slurm_prefix.as_ref()))?;
        let version = match (&hints.slurm_version, &prefix) {
            (Some(version), _) => version.clone(),
            (None, Some(prefix)) => self.take(slurm::version(tree, prefix, origin))?,
            (None, None) => {
                self.lack("no slurmd in /usr or /opt, and no --slurm-prefix", distribution::SLURM);
                return None;
            }
        };
        Some((prefix, version))
    }

    fn warn(&self, tree: &Tree, kernel: Option<&Kernel>) {
        let resolver = tree.has(NETWORKD).then_some(&RESOLVER_OF_NETWORKD);
        for need in EXPECTED.iter().chain(resolver).filter(|need| !need.is_met_by(tree)) {
            eprintln!("warning: it has no {}", self.with_packages(need.what, need.packages));
        }
        if tree.has("etc/systemd/system/multi-user.target.wants/firewalld.service") {
            eprintln!("warning: it starts firewalld, whose default zone blocks Slurm's ports");
        }
        if kernel.is_some_and(|kernel| !kernel.is_signed_by_debian()) {
            eprintln!(
                "warning: Debian has not signed its kernel, so with Secure Boot on, shim starts it \
                 only on a machine where its signer's certificate is enrolled"
            );
        }
        if kernel.is_some_and(|kernel| !kernel.has_tpm_driver(tree)) {
            eprintln!(
                "warning: its kernel has neither tpm_tis nor tpm_crb, so a machine that is known \
                 by its TPM cannot enrol from it"
            );
        }
    }

    fn report(&self) -> String {
        let mut text = format!("this filesystem cannot run a node:\n- {}", self.lacks.join("\n- "));
        if let Some(family) = self.family.filter(|_| !self.to_install.is_empty()) {
            text += &format!("\nRun in it: {}", family.install(&self.to_install.join(" ")));
        }
        text
    }
}

fn busybox(tree: &Tree, given: Option<&Path>) -> Result<Vec<u8>> {
    // A dynamic program names its loader in its first page.
    let is_static = |program: &Vec<u8>| !program.windows(4).take(4096).any(|text| text == b"/ld-");
    if let Some(file) = given {
        let program = fs::read(file).with_context(|| format!("read {}", file.display()))?;
        ensure!(is_static(&program), "{} needs shared libraries", file.display());
        return Ok(program);
    }
    let own = BUSYBOXES.iter().filter_map(|path| tree.read(path));
    let mut programs = own.chain(BUSYBOXES.iter().filter_map(|path| fs::read(path).ok()));
    programs.find(is_static).context(
        "no statically linked busybox in it or on this server; install busybox-static on this \
         server, or give --busybox",
    )
}

fn passwords(tree: &Tree) -> Vec<String> {
    const WHY: &str = "and anyone on the provisioning subnet can download an image";
    let mut found = Vec::new();
    for line in tree.text("etc/shadow").lines() {
        let mut fields = line.split(':');
        if let (Some(user), Some(hash)) = (fields.next(), fields.next())
            && !NO_PASSWORD.contains(&hash.trim_matches(['!', '*', 'x']))
        {
            let user = user.escape_debug();
            found.push(format!(
                "/etc/shadow holds a password for {user}, {WHY}; remove it with \
                 `usermod -p '*' {user}`"
            ));
        }
    }
    for file in tree.children("etc/sssd/conf.d").into_iter().chain(["etc/sssd/sssd.conf".into()]) {
        if tree.text(&file).lines().any(|line| line.trim().starts_with("ldap_default_authtok")) {
            let file = file.escape_debug();
            found.push(format!(
                "/{file} holds a bind password, {WHY}; put the file in a profile's `files`"
            ));
        }
    }
    found
}

/// Turning it off is for the admin to choose.
fn selinux(tree: &Tree, kernel_args: &[KernelArg]) -> Result<()> {
    let mode = tree.setting("etc/selinux/config", "SELINUX").unwrap_or_default();
    let turns_off = |word: &KernelArg| ["selinux=0", "enforcing=0"].contains(&&*word.to_string());
    if mode.eq_ignore_ascii_case("enforcing") && !kernel_args.iter().any(turns_off) {
        bail!(
            "it enforces SELinux, and neither a container's files nor Muster's have labels; give \
             `--kernel-arg selinux=0`"
        );
    }
    Ok(())
}
