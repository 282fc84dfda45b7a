//! The kernel of a root filesystem, and its modules.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    tools::{Compression, run},
    tree::Tree,
};
use crate::drivers::loaders;

const BOOT_MODULES: [&str; 3] = ["loop", "squashfs", "overlay"];
const TPM_MODULES: [&str; 2] = ["tpm_tis", "tpm_crb"];

pub struct Kernel {
    pub image: Vec<u8>,
    pub release: String,
}

impl Kernel {
    pub fn read(file: &Path) -> Result<Self> {
        let image = fs::read(file).with_context(|| format!("read {}", file.display()))?;
        let release = release_of(&image)
            .with_context(|| format!("{} is not an x86 bzImage (vmlinuz)", file.display()))?;
        Ok(Self { release: release.into(), image })
    }

    /// Red Hat's packages put it among the modules, and copy it to /boot only on a real machine.
    pub fn only_one_in(tree: &Tree) -> Result<Option<Self>> {
        let in_boot = tree.children("boot").into_iter().filter(|path| path.contains("/vmlinuz-"));
        let among_modules = tree.children("usr/lib/modules").into_iter();
        let mut found = BTreeMap::new();
        for path in in_boot.chain(among_modules.map(|folder| folder + "/vmlinuz")) {
            if let Some(kernel) = tree.file(&path).and_then(|file| Self::read(&file).ok()) {
                found.insert(kernel.release.clone(), (format!("/{path}"), kernel));
            }
        }
        if found.len() > 1 {
            let paths = Vec::from_iter(found.into_values().map(|(path, _)| path));
            bail!("it has {} kernels; name one with --kernel: {}", paths.len(), paths.join(", "));
        }
        Ok(found.into_values().next().map(|(_, kernel)| kernel))
    }

    pub fn is_signed_by_debian(&self) -> bool {
        loaders::is_debians(&self.image)
    }

    pub fn has_tpm_driver(&self, tree: &Tree) -> bool {
        let lists = self.list(tree, "modules.dep") + &self.list(tree, "modules.builtin");
        TPM_MODULES.iter().any(|module| lists.contains(&format!("/{module}.ko")))
    }

    /// Zstandard, unless the kernel's configuration shows that it cannot read that.
    pub fn compression(&self, tree: &Tree) -> Compression {
        let config =
            tree.text(format!("boot/config-{}", self.release)) + &self.list(tree, "config");
        if config.is_empty() || config.contains("CONFIG_SQUASHFS_ZSTD=y") {
            Compression::Zstd
        } else {
            Compression::Gzip
        }
    }

    /// The module files to load before the root can be mounted, each after those that it needs.
    pub fn boot_modules(&self, tree: &Tree) -> Result<Vec<PathBuf>> {
        let (release, folder) = (&self.release, self.modules_folder());
        ensure!(tree.has(format!("{folder}/modules.builtin")), "no modules for Linux {release}");
        ensure!(
            tree.has(format!("{folder}/modules.dep")),
            "no /{folder}/modules.dep, which `depmod {release}` makes"
        );
        let dependencies = self.list(tree, "modules.dep");
        let built_in = self.list(tree, "modules.builtin");
        let mut files = Vec::new();
        let mut missing = Vec::new();
        for module in BOOT_MODULES {
            let name = format!("/{module}.ko");
            let mut lines = dependencies.lines().filter_map(|line| line.split_once(':'));
            let Some((file, needs)) = lines.find(|(file, _)| file.contains(&name)) else {
                missing.extend((!built_in.contains(&name)).then_some(module));
                continue;
            };
            for path in needs.split_whitespace().rev().chain([file]) {
                match tree.file(format!("{folder}/{path}")) {
                    Some(file) if files.contains(&file) => {}
                    Some(file) => files.push(file),
                    None => missing.push(path),
                }
            }
        }
        ensure!(missing.is_empty(), "Linux {release} has no module {}", missing.join(" or "));
        Ok(files)
    }

    /// The files of the modules that did not come with the kernel, such as DKMS's.
    pub fn added_modules(&self, tree: &Tree) -> Vec<PathBuf> {
        let dependencies = self.list(tree, "modules.dep");
        let paths = dependencies.lines().filter_map(|line| Some(line.split_once(':')?.0));
        let added = paths.filter(|path| !path.starts_with("kernel/"));
        added.filter_map(|path| tree.file(Path::new(&self.modules_folder()).join(path))).collect()
    }

    fn modules_folder(&self) -> String {
        format!("usr/lib/modules/{}", self.release)
    }

    fn list(&self, tree: &Tree, name: &str) -> String {
        tree.text(format!("{}/{name}", self.modules_folder()))
    }
}

/// Reads the release from the header that the x86 boot protocol defines.
fn release_of(kernel: &[u8]) -> Option<&str> {
    let header = kernel.get(0x202..0x210).filter(|header| header.starts_with(b"HdrS"))?;
    let start = 0x200 + usize::from(u16::from_le_bytes([header[12], header[13]]));
    str::from_utf8(kernel.get(start..)?.split(|byte| b" \0".contains(byte)).next()?).ok()
}

/// The program that compressed a module, its package, and the options whose result Linux can unpack.
fn compressor_of(module: &Path) -> Option<(Command, &'static str, &'static [&'static str])> {
    match module.extension()?.to_str()? {
        "xz" => Some((Command::new("xz"), "xz-utils", &["--check=crc32", "--lzma2=dict=1MiB"])),
        "zst" => Some((Command::new("zstd"), "zstd", &["-q"])),
        "gz" => Some((Command::new("gzip"), "gzip", &["-n"])),
        _ => None,
    }
}

pub fn unpack_module(module: &Path) -> Result<Vec<u8>> {
    match compressor_of(module) {
        Some((mut command, package, _)) => run(command.arg("-dc").arg(module), package),
        None => fs::read(module).with_context(|| format!("read {}", module.display())),
    }
}

/// Puts the file `plain` in the place of `module`, compressed as that was.
pub fn replace_module(module: &Path, plain: &Path) -> Result<()> {
    let content = match compressor_of(module) {
        Some((mut command, package, options)) => {
            run(command.args(options).arg("-c").arg(plain), package)?
        }
        None => fs::read(plain)?,
    };
    fs::write(module, content).with_context(|| format!("write {}", module.display()))
}
