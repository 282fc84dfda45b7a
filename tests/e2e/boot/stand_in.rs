//! A machine without QEMU: namespaces, in which a test asks what firmware and iPXE would, and then
//! runs the real agent on simulated hardware.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use muster_lab::{
    binaries,
    control::{Process, checked, wait_for},
    guests::ip,
    machines::{Machine, Root},
};

use crate::site::{BRIDGE, GRPC, HTTP, Site};

const ON_LEASE: &str = r#"#!/bin/sh
[ "$1" = bound ] || exit 0
ip address replace "$ip/24" dev eth0
[ -z "$router" ] || ip route replace default via "$router"
echo "offer: $boot_file$bootfile"
"#;

static SERIAL: AtomicU32 = AtomicU32::new(0);

/// Dropping it cuts its power.
pub struct StandIn {
    pub mac: String,
    pub root: Root,
    folder: PathBuf,
    first_process: Process,
}

pub fn mac_of(identity: &str) -> String {
    Machine::cpu_node().facts(identity).nics[0].mac.clone()
}

impl StandIn {
    /// Those with one `identity` have the same MAC and serial numbers.
    pub fn plug(site: &Site, bridge: &str, identity: &str, hardware: &Machine) -> Self {
        let number = SERIAL.fetch_add(1, Ordering::Relaxed);
        let folder = site.dir().join(format!("{identity}-{number}"));
        let root = hardware.write(&folder.join("root"), identity).unwrap();
        root.set("proc/sys/kernel/hostname", "localhost");
        root.set("etc/hostname", "localhost");
        fs::write(folder.join("on-lease"), ON_LEASE).unwrap();
        fs::set_permissions(folder.join("on-lease"), fs::Permissions::from_mode(0o755)).unwrap();

        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child"]);
        unshare.args(["sh", "-c", "echo ready; exec sleep infinity"]);
        let first_process = Process::spawn(&mut unshare, folder.join("log"));
        first_process.wait_for_log("ready");
        let (mac, pid) = (mac_of(identity), first_process.child.id());
        ip(&format!("link add v{number} type veth peer name eth0 address {mac} netns {pid}"))
            .unwrap();
        ip(&format!("link set v{number} master {bridge} up")).unwrap();
        let machine = Self { mac, root, folder, first_process };
        machine.run("ip link set lo up");
        machine.run("ip link set eth0 up");
        machine
    }

    /// A CPU node that has its lease.
    pub fn on(site: &Site, identity: &str) -> Self {
        let machine = Self::plug(site, BRIDGE, identity, &Machine::cpu_node());
        machine.lease("01").expect("a lease");
        machine
    }

    fn command(&self, words: &str) -> Command {
        let spaces = format!("/proc/{}/ns", self.first_process.child.id());
        let mut command = Command::new("nsenter");
        command.args(
            [("net", "net"), ("mount", "mnt"), ("pid", "pid_for_children")]
                .map(|(flag, file)| format!("--{flag}={spaces}/{file}")),
        );
        command.args(words.split(' '));
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        checked(&mut self.command(words))
    }

    /// The address that DHCP gives to a client with this id, in hex.
    pub fn lease(&self, client_id: &str) -> Option<String> {
        let said = self.ask_dhcp(&format!("-x 0x3d:{client_id}"));
        Some(said.split_once("lease of ")?.1.split(' ').next()?.to_owned())
    }

    /// The file that firmware of this architecture (RFC 4578) is told to boot.
    pub fn boot_file(&self, architecture: u16) -> String {
        let said = self.ask_dhcp(&format!("-x 0x5d:{architecture:04x}"));
        said.lines().find_map(|line| line.strip_prefix("offer: ")).expect(&said).to_owned()
    }

    fn ask_dhcp(&self, options: &str) -> String {
        self.run("busybox true");
        let ask = format!("busybox udhcpc -i eth0 -f -n -q -t 6 -T 1 -C {options} -s");
        let output = self.command(&ask).arg(self.folder.join("on-lease")).output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let answer =
            self.run(&format!("curl -s --noproxy * --path-as-is -w %{{http_code}} {HTTP}{path}"));
        let (body, status) = answer.split_at(answer.len() - 3);
        (status.parse().unwrap(), body.to_owned())
    }

    pub fn script(&self) -> String {
        self.get(&format!("/machines/{}/boot.ipxe", self.mac)).1
    }

    /// The ticket, or why there is none.
    pub fn ask_ticket(&self) -> Result<String, String> {
        match self.get(&format!("/machines/{}/base/1/ticket?fresh", self.mac)) {
            (200, ticket) => Ok(ticket),
            (_, why) => Err(why),
        }
    }

    /// Asks until it gets one, as iPXE does.
    pub fn ticket(&self) -> String {
        let mut ticket = None;
        wait_for("a ticket", || {
            ticket = self.ask_ticket().ok();
            ticket.is_some()
        });
        ticket.unwrap()
    }

    /// An agent with a new key.
    pub fn agent(&self, token: &str) -> Process {
        let state = self.folder.join(SERIAL.fetch_add(1, Ordering::Relaxed).to_string());
        let mut command = self.command("--");
        command.arg(binaries::agent()).args(["run", "--server", GRPC, "--token", token]);
        command.arg("--state-dir").arg(&state).arg("--root").arg(self.root.path());
        Process::spawn(&mut command, state.with_extension("log"))
    }

    /// What an agent says as it gives up on this token.
    pub fn refusal(&self, token: &str) -> String {
        let mut agent = self.agent(token);
        assert_eq!(agent.exit_code(), Some(1), "{}", agent.log());
        agent.log()
    }

    /// Boots, and returns once it is connected as `name`.
    pub fn boot_as(&self, site: &Site, name: &str) -> Process {
        let agent = self.agent(&self.ticket());
        wait_for(&format!("{name} to connect"), || site.node(name)["connected"] == true);
        agent
    }

    pub fn power_off(self, site: &Site, name: &str) {
        drop(self);
        wait_for(&format!("{name} to be offline"), || site.node(name)["connected"] == false);
    }
}
