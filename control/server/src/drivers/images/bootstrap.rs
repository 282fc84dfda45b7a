//! Installs a recipe's Debian system with mmdebstrap.

use std::{fs, io, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use muster_proto::digest;

use super::{
    Adaptation, GpuCheck, Hints, Origin, Recipe, Survey, Target, Tree,
    module_signing::Signer,
    progress, root_layer,
    tools::{install, run, run_to},
};

const PACKAGES: &str = include_str!("../../../../../images/packages.txt");
const DPKG_OPTIONS: &str = include_str!("../../../../../images/dpkg.cfg");

/// How this host reaches its mirrors, which the build must do likewise.
const HOST_APT_OPTIONS: [&str; 4] =
    ["Acquire::http", "Acquire::https", "Acquire::Check-Date", "Acquire::Check-Valid-Until"];

/// Changes with everything that goes into the root layer, except the mirror's contents.
pub fn fingerprint(recipe: &Recipe, signer: Option<&Signer>, check: GpuCheck) -> Result<String> {
    let mut files = Vec::new();
    for file in &recipe.files {
        files.push((&file.path, file.mode()?, digest(&recipe.content_of(file)?)));
    }
    let base = (env!("CARGO_PKG_VERSION"), PACKAGES, DPKG_OPTIONS, root_layer::LEFT_OUT);
    let keys = recipe.sources.iter().map(|source| recipe.key_file_of(source));
    let keys: Vec<_> = keys.collect::<Result<_>>()?;
    let archives = (&recipe.suite, &recipe.mirror, &recipe.components, &recipe.sources, keys);
    let packages = (&recipe.packages, &recipe.optional_packages, recipe.apt_preferences());
    let mut inputs = serde_json::to_vec(&(base, archives, packages, files, &recipe.script, check))?;
    inputs.extend(signer.iter().flat_map(|signer| &signer.certificate));
    Ok(digest(&inputs))
}

/// Makes the root layer in `out`.
pub fn pack(recipe: &Recipe, signer: Option<&Signer>, target: &Target, out: &Path) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "building an image needs root; use sudo");
    let scratch = tempfile::tempdir_in(out)?;
    progress::step("Installing the packages", || install_system(recipe, scratch.path()))?;
    let tree = Tree::new(&scratch.path().join("root"))?;
    if let Some(signer) = signer {
        progress::step("Signing the modules", || signer.sign_added_modules(&tree))?;
    }
    let survey = Survey::of(tree, Origin::Site, &Hints::default(), target)?;
    root_layer::pack(survey, &Adaptation::default(), out)
}

/// Into the folder `root` in `here`.
fn install_system(recipe: &Recipe, here: &Path) -> Result<()> {
    let apt_options = run(Command::new("apt-config").arg("dump").args(HOST_APT_OPTIONS), "apt")?;
    install(here, "apt.conf", 0o600, &apt_options)?;
    install(here, "dpkg.cfg", 0o644, DPKG_OPTIONS.as_bytes())?;
    install(here, "recipe.sources", 0o644, recipe.apt_sources(here)?.as_bytes())?;
    install(here, "recipe.pref", 0o644, recipe.apt_preferences().as_bytes())?;
    fs::write(here.join("script"), &recipe.script)?;

    // Its mounts go with its namespace, so removing a failed build cannot reach the host's /dev.
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", "umask 022; exec mmdebstrap \"$@\"", "sh"]);
    command.current_dir(here);
    command.args(["--variant=apt", "--architectures=amd64"]);
    command.args(["--aptopt=./apt.conf", "--dpkgopt=./dpkg.cfg"]);
    command.arg(format!("--components={}", recipe.components.join(",")));
    let packages = PACKAGES.split_whitespace().map(str::to_owned);
    let packages: Vec<_> = packages.chain(recipe.packages.iter().map(|p| p.to_string())).collect();
    command.arg(format!("--include={}", packages.join(",")));
    for package in &recipe.optional_packages {
        // A source may have it only in versions that a pin rules out.
        command.arg(format!(
            r#"--customize-hook=export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" LC_ALL=C
            if apt-cache policy {package} | grep -q 'Candidate: [0-9]'; then
                env -u TMPDIR apt-get --yes -o DPkg::Chroot-Directory="$1" install {package}
            else
                echo "W: the optional package" {package} "is in no source, and is left out" >&2
            fi"#
        ));
    }
    command.arg(r#"--setup-hook=cp recipe.sources "$1/etc/apt/sources.list.d/""#);
    command.arg(r#"--setup-hook=cp recipe.pref "$1/etc/apt/preferences.d/""#);
    // Names resolve as on this host while the script runs. On a node, systemd makes the link again.
    command.arg(r#"--customize-hook=cp --remove-destination /etc/resolv.conf "$1/etc/""#);
    for (number, file) in recipe.files.iter().enumerate() {
        fs::write(here.join(number.to_string()), recipe.content_of(file)?)?;
        // Inside the chroot, no link in the image can lead to one of the host's files.
        command.arg(format!(
            r#"--customize-hook=chroot "$1" install -D -m {:o} /dev/stdin {} <{number}"#,
            file.mode()?,
            file.path
        ));
    }
    command.arg(r#"--customize-hook=chroot "$1" sh -ec "$(cat script)""#);
    command.arg(r#"--customize-hook=rm "$1/etc/resolv.conf""#);
    command.arg(recipe.suite.to_string()).arg("root");
    command.args(recipe.mirror.iter().map(|mirror| mirror.to_string()));
    run(Command::new("mmdebstrap").arg("--version"), "mmdebstrap")?;
    run_to(io::stderr().into(), &mut command, "util-linux").context("mmdebstrap failed")?;
    Ok(())
}
