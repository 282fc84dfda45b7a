//! A control plane with a provisioning subnet.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use muster_lab::{
    binaries,
    control::{Cli, Process, wait_for},
    guests::{self, Router},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

pub const BRIDGE: &str = "boot";
pub const GRPC: &str = "10.9.0.1:7443";
pub const HTTP: &str = "http://10.9.0.1:7480";

pub struct Site {
    admin: Cli,
    server: Option<Process>,
    dir: TempDir,
}

impl Deref for Site {
    type Target = Cli;

    fn deref(&self) -> &Cli {
        &self.admin
    }
}

impl Site {
    /// With no Network and no image.
    pub fn bare() -> Self {
        guests::isolate_network().unwrap();
        guests::add_bridge(BRIDGE, "10.9.0.1/24").unwrap();
        let dir = TempDir::with_prefix("muster-boot-").unwrap();
        let admin = Cli { config: dir.path().join("state/admin.toml") };
        let mut site = Self { admin, server: None, dir };
        site.restart();
        guests::add_signed_loaders(&site.state_dir()).unwrap();
        site
    }

    /// With an image `base:1` that can be downloaded, but not booted.
    pub fn start(keys: &str) -> Self {
        let site = Self::bare();
        guests::add_hollow_image(&site.state_dir(), "base:1").unwrap();
        site.provision(keys);
        site
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir().join("state")
    }

    /// As after a crash.
    pub fn restart(&mut self) {
        self.server = None;
        let mut serve = Command::new(binaries::muster());
        serve.args(["serve", "--listen", GRPC, "--state-dir"]).arg(self.state_dir());
        self.server = Some(Process::spawn(&mut serve, self.dir().join("server.log")));
        wait_for("the server to answer", || self.try_muster("token list").status.success());
    }

    /// The range holds five addresses.
    pub fn provision(&self, keys: &str) {
        self.provision_only(&format!("range: [10.9.0.10, 10.9.0.14], {keys}"));
    }

    /// With no range on the server's own subnet.
    pub fn provision_only(&self, keys: &str) {
        self.apply(&format!(
            "kind: Network\nname: boot\nprovisioning: {{ interface: {BRIDGE}, address: 10.9.0.1/24, \
             image: 'base:1', {keys} }}"
        ));
        wait_for("network boot to start", || self.try_muster("boot status").status.success());
    }

    /// GRUB names no segment size. On this network of the test's own, that only costs time.
    pub fn speed_up_grub(&self) {
        fs::write("/proc/sys/net/ipv4/tcp_min_snd_mss", "1460").unwrap();
    }

    /// The router of 10.9.`number`.0/24, which leases `own_leases` itself.
    pub fn rack(&self, number: u8, own_leases: Option<&str>) -> Router {
        Router::start(self.dir(), (BRIDGE, [10, 9, 0, 1].into()), number, own_leases).unwrap()
    }

    /// Returns once dnsmasq's config does or does not hold `text`.
    pub fn wait_for_dnsmasq(&self, text: &str, is_there: bool) {
        let config = self.state_dir().join("dnsmasq/dnsmasq.conf");
        wait_for("dnsmasq's new config", || {
            fs::read_to_string(&config).is_ok_and(|config| config.contains(text) == is_there)
        });
    }

    /// What `muster doctor` finds under `check`, each as `verdict: found; mend`.
    pub fn doctor(&self, check: &str) -> String {
        let mut doctor = Command::new(binaries::muster());
        doctor.args(["doctor", "-o", "json", "--listen", GRPC, "--state-dir"]);
        let output = doctor.arg(self.state_dir()).output().unwrap();
        let findings: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let text = |finding: &Value, key| finding[key].as_str().unwrap_or_default().to_owned();
        (findings.iter().filter(|finding| finding["check"] == check))
            .map(|it| {
                format!("{}: {}; {}\n", text(it, "verdict"), text(it, "found"), text(it, "mend"))
            })
            .collect()
    }

    /// Its row of `node list`, or null.
    pub fn node(&self, name: &str) -> Value {
        row(&self.json("node list"), name)
    }

    /// Its row of `boot status`, or null.
    pub fn boot_of(&self, name: &str) -> Value {
        let status = self.try_muster("boot status -o json").stdout;
        row(&serde_json::from_slice::<Value>(&status).unwrap()["machines"], name)
    }
}

fn row(listing: &Value, name: &str) -> Value {
    listing.as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

impl Drop for Site {
    /// Only a server that stops in order takes its dnsmasq along.
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            kill(Pid::from_raw(server.child.id() as i32), Signal::SIGTERM).ok();
            server.child.wait().ok();
        }
    }
}
