//! What an imported filesystem must lose and gain to be a node. The filesystem itself is only read.

use std::{fs, path::Path};

use super::{
    Origin,
    distribution::{NETWORK_MANAGER, NETWORKD},
    slurm::PACKAGED,
    survey::Survey,
    tools::Compression,
    tree::Tree,
};

const KEEP_ROUTE: &str = include_str!("../../../../../images/import/keep-route");
const LEFT_OUT: &str = include_str!("../../../../../images/import/left-out.txt");
const UNMASKED: &str = include_str!("../../../../../images/import/unmasked.txt");
const NM_SETTINGS: &str = include_str!("../../../../../images/import/network-manager.conf");
const NM_PROFILE: &str = include_str!("../../../../../images/import/provisioning.nmconnection");

/// `/init` puts the boot port's address in the place of `@MAC@` in these two.
const NM_SETTINGS_PATH: &str = "etc/NetworkManager/conf.d/90-muster-boot.conf";
const NM_PROFILE_PATH: &str = "etc/NetworkManager/system-connections/provisioning.nmconnection";

/// The default is for Muster's own Debian.
pub struct Adaptation {
    /// Patterns, besides those of every image.
    pub left_out: Vec<String>,
    /// For Muster's layer: each path, mode and content.
    pub files: Vec<(&'static str, u32, String)>,
    /// The unit that brings up the boot port.
    pub network: &'static str,
    pub compression: Compression,
}

impl Default for Adaptation {
    fn default() -> Self {
        Self {
            left_out: Vec::new(),
            files: Vec::new(),
            network: "systemd-networkd",
            compression: Compression::Zstd,
        }
    }
}

impl Adaptation {
    pub fn of(survey: &Survey, origin: Origin) -> Self {
        let tree = &survey.tree;
        let mut adaptation = Self {
            left_out: LEFT_OUT.lines().map(str::to_owned).collect(),
            compression: survey.kernel.compression(tree),
            ..Self::default()
        };
        adaptation.choose_network(tree);
        if let Some(prefix) = &survey.slurm_prefix
            && prefix != PACKAGED
        {
            adaptation.point_to_slurm(prefix);
        }
        if origin == Origin::Container {
            adaptation.undo_container(tree);
        }
        adaptation
    }

    /// systemd-networkd where there is one: only it keeps an address whose lease has run out.
    fn choose_network(&mut self, tree: &Tree) {
        if !tree.has(NETWORKD) {
            self.network = "NetworkManager";
            self.files.push((NM_SETTINGS_PATH, 0o644, NM_SETTINGS.into()));
            self.files.push((NM_PROFILE_PATH, 0o600, NM_PROFILE.into()));
            self.files.push(("usr/lib/muster/keep-route", 0o755, KEEP_ROUTE.into()));
            let unit = "[Service]\nExecStartPre=-/usr/lib/muster/keep-route\n".into();
            self.files.push((
                "usr/lib/systemd/system/muster-agent.service.d/route.conf",
                0o644,
                unit,
            ));
        } else if tree.has(NETWORK_MANAGER) {
            let settings = "[keyfile]\nunmanaged-devices+=mac:@MAC@\n";
            self.files.push((NM_SETTINGS_PATH, 0o644, settings.into()));
        }
    }

    fn point_to_slurm(&mut self, prefix: &str) {
        eprintln!("Slurm is in {prefix}");
        let unit = format!("[Service]\nEnvironment=AGENT_FLAGS=--slurm-prefix={prefix}\n");
        self.files.push(("usr/lib/systemd/system/muster-agent.service.d/slurm.conf", 0o644, unit));
    }

    fn undo_container(&mut self, tree: &Tree) {
        let units = tree.find("etc/systemd/system");
        for unit in UNMASKED.split_whitespace() {
            let link = units.as_ref().and_then(|units| fs::read_link(units.join(unit)).ok());
            if link.as_deref() == Some(Path::new("/dev/null")) {
                eprintln!("unmasking {unit}");
                self.left_out.push(format!("etc/systemd/system/{unit}"));
            }
        }
        // A container's engine supplies these two.
        self.left_out.push("etc/resolv.conf".into());
        let hosts = tree.text("etc/hosts");
        if !hosts.contains("localhost") {
            self.files.push(("etc/hosts", 0o644, format!("127.0.0.1 localhost\n{hosts}")));
        }
    }
}
