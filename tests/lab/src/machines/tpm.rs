//! A TPM 2.0 for a simulated machine: swtpm, behind a terminal that stands for the kernel's device.

use std::{
    fs,
    os::{fd::OwnedFd, unix::fs::symlink},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use muster_agent::tpm::DEVICE;
use nix::{
    pty::openpty,
    sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr},
    unistd::ttyname,
};

/// A chip. It keeps its endorsement key for as long as its folder lasts.
pub struct Tpm {
    folder: PathBuf,
}

/// A chip with power, in a machine. Dropping it takes it out.
pub struct PluggedTpm {
    swtpm: Child,
    device: PathBuf,
    /// swtpm would end when the last agent closes the device.
    _terminal: OwnedFd,
}

/// A maker of chips, with a CA of its own.
pub struct TpmMaker {
    folder: PathBuf,
}

impl Tpm {
    /// One with no certificate.
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Self { folder })
    }

    /// `root` is what the agent gets as `--root`.
    pub fn plug(&self, root: &Path) -> Result<PluggedTpm> {
        let pty = openpty(None, None)?;
        let mut modes = tcgetattr(&pty.slave)?;
        cfmakeraw(&mut modes);
        tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        let device = root.join(DEVICE);
        fs::create_dir_all(root.join("dev"))?;
        symlink(ttyname(&pty.slave)?, &device)?;
        let swtpm = Command::new("sh")
            .args(["-c", r#"exec swtpm chardev --tpm2 --fd 3 --tpmstate "dir=$0" "$@" 3<&0"#])
            .arg(&self.folder)
            .args(["--flags", "not-need-init,startup-clear"])
            .stdin(pty.master)
            .stdout(Stdio::null())
            .spawn()?;
        let plugged = PluggedTpm { swtpm, device, _terminal: pty.slave };
        run(Command::new("swtpm").arg("--version"), "swtpm")?;
        Ok(plugged)
    }

    /// By the commands that the docs give, so that it owes nothing to Muster's own code.
    pub fn fingerprint(&self) -> Result<String> {
        let plugged = self.plug(&self.folder.join("bench"))?;
        let script = "tpm2_createek -G rsa -c ek.ctx -u ek.der -f der && sha256sum ek.der";
        let mut tools = Command::new("sh");
        tools.args(["-c", script]).current_dir(&self.folder);
        tools.env("TPM2TOOLS_TCTI", format!("device:{}", plugged.device.display()));
        Ok(run(&mut tools, "tpm2-tools")?[..64].to_owned())
    }
}

impl Drop for PluggedTpm {
    fn drop(&mut self) {
        self.swtpm.kill().and_then(|()| self.swtpm.wait()).ok();
        fs::remove_file(&self.device).ok();
    }
}

impl TpmMaker {
    pub fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let at = folder.display();
        let ca = format!(
            "statedir = {at}\nsigningkey = {at}/key.pem\nissuercert = {at}/ca.pem\n\
             certserial = {at}/serial\n"
        );
        fs::write(folder.join("ca.conf"), ca)?;
        fs::write(folder.join("ca.options"), "")?;
        let setup = format!(
            "create_certs_tool = /usr/bin/swtpm_localca\ncreate_certs_tool_config = {at}/ca.conf\n\
             create_certs_tool_options = {at}/ca.options\n"
        );
        fs::write(folder.join("setup.conf"), setup)?;
        Ok(Self { folder })
    }

    /// A chip that holds its certificate.
    pub fn make(&self, name: &str) -> Result<Tpm> {
        let tpm = Tpm::new(self.folder.join(name))?;
        let mut setup = Command::new("swtpm_setup");
        setup.args(["--tpm2", "--create-ek-cert", "--tpmstate"]).arg(&tpm.folder);
        run(setup.arg("--config").arg(self.folder.join("setup.conf")), "swtpm-tools")?;
        Ok(tpm)
    }

    /// It exists once a chip has been made.
    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("ca.pem")
    }
}

fn run(command: &mut Command, package: &str) -> Result<String> {
    let output = command.output().with_context(|| format!("install the package {package}"))?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{command:?}, of the package {package}, failed: {said}");
    Ok(said)
}
