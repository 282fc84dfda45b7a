//! One machine of the lab: its own files, processes and address, simulated hardware, a real agent.

use std::{
    cell::{Cell, RefCell},
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{SystemTime, UNIX_EPOCH},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Lab, SERVER, checked, network::GATEWAY, wait_for};
use crate::{
    binaries,
    control::printed,
    machines::{Machine, Root},
};

/// The agent's state directory, in the host.
pub const STATE_DIR: &str = "/var/lib/muster-agent";
/// The ordinary account that runs an agent without --manage-host.
pub const PLAIN_USER: &str = "plain";
const QUESTIONS: [&str; 3] = ["sinfo", "squeue", "scontrol show"];
const CUT_SHORT: [&str; 3] = ["Connection reset", "Zero Bytes were transmitted", "Broken pipe"];
const MOST_ASKINGS: usize = 5;
const AGENT_PID: &str = "/tmp/agent.pid";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
    pub(super) managed: bool,
    root: Root,
    /// `unshare`, and the host's process 1 below it.
    holder: Child,
    init: u32,
    agent: RefCell<Option<Child>>,
    agent_env: Vec<(&'static str, OsString)>,
    agent_log: PathBuf,
    /// Of the last [`Host::reboot`]. Until then its uptime is this machine's.
    booted: Cell<Option<SystemTime>>,
}

impl Host {
    pub(super) fn boot(lab: &Lab, name: &str, machine: &Machine, managed: bool) -> Self {
        let dir = lab.dir().join("hosts").join(name);
        let [hardware, scratch] = ["hardware", "scratch"].map(|it| dir.join(it));
        fs::create_dir_all(&scratch).expect("the lab's folder is writable");
        let root = machine.write(&hardware, name).expect("the machine can be written");
        let programs = binaries::agent().with_file_name("");

        let mut holder = Command::new("unshare")
            .args(["--mount", "--uts", "--ipc", "--net", "--pid", "--fork", "--kill-child"])
            .process_group(0)
            .args(["bash", "-c", include_str!("host-init.sh"), "host-init", name])
            .args([&lab.slurm.root(), &scratch, &lab.shared(), &lab.homes])
            .args([&hardware, &programs, &lab.tools()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the lab needs unshare: apt install util-linux");
        let said = BufReader::new(holder.stdout.take().expect("piped")).lines().next();
        assert!(said.is_some(), "the host {name} did not start");
        let children = format!("/proc/{0}/task/{0}/children", holder.id());
        let init = fs::read_to_string(children).expect("unshare runs");

        let number = u8::try_from(lab.hosts.len() + 10).expect("a lab holds 245 hosts");
        let [a, b, c, _] = GATEWAY.octets();
        let mut agent_env = [root.agent_env(), root.slurmd_env()].concat();
        agent_env.push(("LD_PRELOAD", lab.tools().join("memory.so").into()));
        agent_env.push(("LAB_MEMORY_KIB", machine.memory_kib.to_string().into()));
        agent_env.push(("MUSTER_TOKEN", lab.token.clone().into()));
        let host = Self {
            name: name.to_owned(),
            address: Ipv4Addr::new(a, b, c, number),
            managed,
            root,
            holder,
            init: init.trim().parse().expect("unshare has one child"),
            agent: RefCell::new(None),
            agent_env,
            agent_log: dir.join("agent.log"),
            booted: Cell::default(),
        };
        lab.network.plug(number, host.init);
        host.run(&format!("ip address add {}/24 dev eth0 && ip link set eth0 up", host.address));
        host.make_devices();
        if !managed {
            host.run(&format!("useradd --create-home --uid 1500 {PLAIN_USER}"));
            host.run(&format!("install -d -o {PLAIN_USER} -m 700 {STATE_DIR}"));
        }
        host
    }

    /// The simulated hardware, for injecting faults.
    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Makes the device files that the simulated GPUs should have, and that the host lacks.
    pub fn make_devices(&self) {
        let nodes = self.root.devices().into_iter().map(|device| {
            let (path, major, minor) = (device.path.display(), device.major, device.minor);
            format!("[ -e {path} ] || mknod -m 666 {path} c {major} {minor}\n")
        });
        self.run(&format!("mkdir -p /dev/nvidia-caps\n{}", nodes.collect::<String>()));
    }

    /// Where the test finds a file of the host's.
    pub fn path(&self, path: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/root{path}", self.init))
    }

    /// The arguments of `nsenter` that lead into the host.
    pub fn entrance(&self) -> [String; 2] {
        ["--all".to_owned(), format!("--target={}", self.init)]
    }

    /// A program in the host, as root. Slurm's clients find the host's slurm.conf.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(self.entrance()).arg(program).stdin(Stdio::null());
        command.env_clear().env("PATH", PATH).env("HOME", "/root");
        if !self.managed {
            command.env("SLURM_CONF", format!("{STATE_DIR}/slurm.conf"));
        }
        command
    }

    /// Runs a shell script as root, and returns what it printed, trimmed. Panics if it fails.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        if !QUESTIONS.iter().any(|start| script.starts_with(start)) {
            return checked(self.command("bash").args(["-ec", script]));
        }
        // Muster may restart slurmctld at any moment, and the question in flight is then lost.
        let is_lost = |output: &Output| {
            let complaint = String::from_utf8_lossy(&output.stderr);
            CUT_SHORT.iter().any(|words| complaint.contains(words))
        };
        let mut answers = (0..MOST_ASKINGS).map(|_| self.try_run(script));
        let answer = answers.find(|output| !is_lost(output));
        printed(script, &answer.unwrap_or_else(|| panic!("slurmctld never answers {script}")))
    }

    /// Like `run`, as a user in their home.
    #[track_caller]
    pub fn run_as(&self, user: &str, script: &str) -> String {
        let script = format!("cd\n{script}");
        checked(self.command("runuser").args(["-u", user, "--", "bash", "-ec", &script]))
    }

    pub fn try_run(&self, script: &str) -> Output {
        self.command("bash").args(["-ec", script]).output().expect("nsenter is installed")
    }

    /// The pid, in the host, of the oldest live process of this name.
    pub fn pid_of(&self, program: &str) -> Option<u32> {
        let found = self.try_run(&format!("pgrep --oldest --runstates R,S,D --exact {program}"));
        String::from_utf8_lossy(&found.stdout).trim().parse().ok()
    }

    /// The daemon, and not the `slurmd -V` that a starting agent runs.
    pub fn runs_slurmd(&self) -> bool {
        self.try_run("pgrep --full '^[^ ]*/slurmd -D'").status.success()
    }

    pub fn start_agent(&self) {
        self.start_agent_with(&[]);
    }

    /// With further arguments for `muster-agent run`.
    pub fn start_agent_with(&self, args: &[&str]) {
        self.start_program(&binaries::agent(), args);
    }

    pub fn start_released_agent(&self) {
        // It makes no account while nsswitch.conf names an SSSD that is not running.
        self.run("sed -i 's/ sss//' /etc/nsswitch.conf");
        self.start_program(&binaries::released("muster-agent"), &[]);
    }

    /// Another build of the agent, which lies in or below the folder of this one.
    pub fn start_program(&self, program: &Path, args: &[&str]) {
        let log = File::options().create(true).append(true).open(&self.agent_log);
        let log = log.expect("the lab's folder is writable");
        let mut command = self.command("sh");
        command.args(["-c", &format!("echo $$ >{AGENT_PID} && exec \"$@\""), "sh"]);
        if !self.managed {
            command.args([
                "setpriv",
                "--init-groups",
                "--reuid",
                PLAIN_USER,
                "--regid",
                PLAIN_USER,
            ]);
        }
        command.arg(program).args(["run", "--server", SERVER, "--name", &self.name]);
        command.args(["--state-dir", STATE_DIR, "--probe-interval", "1s", "--root"]);
        command.arg(self.root.path()).args(self.managed.then_some("--manage-host"));
        command.args(args);
        let booted = self.booted.get().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        command.envs(booted.map(|time| ("LAB_BOOTED", time.as_secs().to_string())));
        command.envs(self.agent_env.iter().cloned()).stdout(Stdio::null()).stderr(log);
        let earlier = self.agent.replace(Some(command.spawn().expect("nsenter is installed")));
        assert!(earlier.is_none(), "the agent of {} already runs", self.name);
    }

    /// With SIGSTOP, until `thaw_agent`.
    pub fn freeze_agent(&self) {
        self.run(&format!("kill -STOP $(cat {AGENT_PID})"));
    }

    pub fn thaw_agent(&self) {
        self.run(&format!("kill -CONT $(cat {AGENT_PID})"));
        self.thaw_nsenter();
    }

    /// It stops when its child does.
    fn thaw_nsenter(&self) {
        if let Some(nsenter) = &*self.agent.borrow() {
            kill(Pid::from_raw(nsenter.id() as i32), Signal::SIGCONT).ok();
        }
    }

    /// With SIGKILL, unless it has died already.
    pub fn kill_agent(&self) {
        let mut agent = self.agent.take().expect("the agent runs");
        if agent.try_wait().expect("nsenter is our child").is_none() {
            self.run(&format!("kill -KILL $(cat {AGENT_PID})"));
        }
        self.run(&format!("rm {AGENT_PID}"));
        agent.wait().expect("nsenter is our child");
    }

    pub fn restart_agent(&self) {
        self.kill_agent();
        self.start_agent();
    }

    /// A power cut, as far as processes and /run go. `start_agent` is the next boot.
    pub fn cut_power(&self) {
        self.kill_agent();
        // The host's /proc holds its own processes alone.
        let others =
            "for p in /proc/[0-9]*; do p=${p#/proc/}; ((p == 1 || p == $$)) || echo $p; done";
        wait_for("the host's processes to end", || {
            let pids = self.run(others).replace('\n', " ");
            self.try_run(&format!("kill -KILL {pids}"));
            pids.is_empty()
        });
        self.run("rm -rf /run/*");
    }

    /// A power cut and the next boot.
    pub fn reboot(&self) {
        self.cut_power();
        self.root.reboot();
        self.booted.set(Some(SystemTime::now()));
        self.start_agent();
    }

    pub fn agent_log(&self) -> String {
        read_lossy(&self.agent_log)
    }

    /// Of `slurmctld` or `slurmd`. Empty if there is none.
    pub fn slurm_log(&self, daemon: &str) -> String {
        let dir = if self.managed { "/var/log/slurm".into() } else { format!("{STATE_DIR}/log") };
        read_lossy(&self.path(&format!("{dir}/{daemon}.log")))
    }

    /// What both daemons logged as errors, less those of a sound cluster.
    pub fn slurm_errors(&self) -> Vec<String> {
        // A first start finds no saved state, and srun may be gone before it is told that its job is.
        let expected = ["state file", "state save file", "SRUN_JOB_COMPLETE"];
        let is_expected = |line: &&str| expected.iter().any(|words| line.contains(words));
        let log = self.slurm_log("slurmctld") + &self.slurm_log("slurmd");
        assert!(log.contains("started"), "{} has no log", self.name);
        let errors = log.lines().filter(|line| line.contains("error:") || line.contains("fatal:"));
        errors.filter(|line| !is_expected(line)).map(str::to_owned).collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // When process 1 ends, the kernel kills the rest, and the mounts and the veth go too.
        self.thaw_nsenter();
        drop(self.holder.stdin.take());
        let _ = self.agent.take().map(|mut agent| agent.wait());
        let _ = self.holder.wait();
    }
}

pub(super) fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
