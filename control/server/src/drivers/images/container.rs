//! Fetches a container image with skopeo, and unpacks it with umoci.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use super::{
    progress,
    tools::{run, run_to},
};

/// skopeo's names for the places that an image can be in.
const TRANSPORTS: [&str; 6] = [
    "docker://",
    "oci:",
    "oci-archive:",
    "docker-archive:",
    "docker-daemon:",
    "containers-storage:",
];

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Container {
    place: Place,
    authfile: Option<PathBuf>,
}

enum Place {
    Named(String),
    Local(PathBuf),
}

impl Container {
    pub fn new(from: &str, authfile: Option<PathBuf>) -> Result<Self> {
        let path = Path::new(from.strip_prefix("file://").unwrap_or(from));
        let place = if path.exists() {
            Place::Local(std::path::absolute(path)?)
        } else {
            // Before anything can repeat the text.
            ensure!(
                from.split('@').skip(1).all(|rest| rest.starts_with("sha256:")),
                "--from takes no user or password; run `skopeo login REGISTRY`, or give --authfile"
            );
            ensure!(
                TRANSPORTS.iter().any(|transport| from.starts_with(transport)),
                "there is no file {from}; for a registry, write docker://REGISTRY/NAME:TAG"
            );
            Place::Named(from.to_owned())
        };
        if let Some(file) = &authfile {
            ensure!(file.is_file(), "--authfile: there is no file {}", file.display());
        }
        Ok(Self { place, authfile })
    }

    /// Returns the folder of its files, inside `scratch`.
    pub(super) fn unpack(&self, scratch: &Path) -> Result<PathBuf> {
        ensure!(nix::unistd::geteuid().is_root(), "unpacking an image needs root; use sudo");
        // Its setuid programs are for no user of this host.
        fs::set_permissions(scratch, Permissions::from_mode(0o700))?;
        run(Command::new("umoci").arg("--version"), "umoci")?;
        let layout = scratch.join("layout");
        let image = format!("{}:image", layout.display());
        progress::step("Fetching the container image", || self.copy(&image, scratch))?;

        let root = scratch.join("root");
        progress::step("Unpacking its layers", || {
            let mut umoci = Command::new("umoci");
            umoci.args(["--log=info", "raw", "unpack", "--image", &image]).arg(&root);
            run_to(io::stderr().into(), &mut umoci, "umoci")
        })?;
        fs::set_permissions(&root, Permissions::from_mode(0o755))?;
        fs::remove_dir_all(layout)?;
        Ok(root)
    }

    fn copy(&self, image: &str, scratch: &Path) -> Result<()> {
        let (source, advice) = match &self.place {
            Place::Named(name) => (
                name.clone(),
                format!(
                    "cannot fetch {name}; check its name and tag. A private registry needs `skopeo login` or --authfile"
                ),
            ),
            Place::Local(path) => {
                let transport = transport_of(path)?;
                let advice = format!("cannot read {}", path.display());
                let staged = scratch.join("source");
                stage(path, &staged).context(advice.clone())?;
                let advice =
                    format!("{advice}; of several images, name one as {transport}:PATH:TAG");
                (format!("{transport}:{}", staged.display()), advice)
            }
        };
        let mut skopeo = Command::new("skopeo");
        skopeo.args(["--override-os=linux", "--override-arch=amd64", "--tmpdir"]).arg(scratch);
        // The host's policy still checks signatures. A layout has no room for them, and umoci before
        // 0.5 reads no zstd.
        skopeo.args(["copy", "--retry-times=3", "--remove-signatures"]);
        skopeo.args(["--dest-compress-format=gzip", "--dest-compress-level=1"]);
        if let Some(file) = &self.authfile {
            skopeo.arg("--src-authfile").arg(file);
        }
        skopeo.arg(source).arg(format!("oci:{image}"));
        run_to(io::stderr().into(), &mut skopeo, "skopeo").context(advice).map(drop)
    }
}

/// skopeo takes a colon in a file's name for the start of a tag, and its release 1.9 cannot read
/// what `docker save | gzip` makes.
fn stage(path: &Path, staged: &Path) -> io::Result<()> {
    let mut magic = [0; 2];
    if path.is_file() && File::open(path)?.read(&mut magic)? == 2 && magic == GZIP_MAGIC {
        io::copy(&mut MultiGzDecoder::new(File::open(path)?), &mut File::create(staged)?).map(drop)
    } else {
        symlink(path, staged)
    }
}

fn transport_of(path: &Path) -> Result<&'static str> {
    let name = path.display();
    if path.is_dir() {
        let is_layout = path.join("oci-layout").exists();
        ensure!(is_layout, "{name} is no OCI layout; for an unpacked filesystem, give --root");
        return Ok("oci");
    }
    let listing = run(Command::new("tar").arg("-tf").arg(path), "tar")
        .with_context(|| format!("{name} is not a whole tar archive"))?;
    let listing = String::from_utf8_lossy(&listing);
    let has = |file| listing.lines().any(|line| line.trim_start_matches("./") == file);
    if has("manifest.json") {
        Ok("docker-archive")
    } else if has("oci-layout") {
        Ok("oci-archive")
    } else {
        bail!(
            "{name} holds no container image; make it with `podman save` or `docker save`, or \
             unpack it and give --root"
        )
    }
}
