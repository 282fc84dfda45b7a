//! The folder of images, laid out as `NAME/VERSION/`. An image appears and goes in one rename, and
//! never changes.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use muster_model::{
    boot::{GpuDriver, ImageContents, ImageRef, KernelModules},
    names::Name,
};
use muster_proto::v1::{self, ImageGpuDriver};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{KernelArg, root_layer::Contents};

const MANIFEST: &str = "image.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub image: ImageRef,
    pub built: String,
    pub kernel: String,
    pub slurm_version: String,
    pub muster_version: String,
    pub size_bytes: u64,
    pub kernel_args: Vec<KernelArg>,
    /// The first release did not record it.
    #[serde(default)]
    pub gpu_driver: GpuDriver,
    /// The first release's agent cannot.
    #[serde(default)]
    pub proves_tpm: bool,
}

impl Image {
    pub fn contents(&self) -> ImageContents {
        ImageContents {
            slurm: self.slurm_version.parse().ok(),
            gpu_driver: self.gpu_driver.clone(),
            proves_tpm: self.proves_tpm,
        }
    }
}

/// Without who needs or runs it.
impl From<Image> for v1::Image {
    fn from(stored: Image) -> Self {
        let mut image = Self {
            image: stored.image.to_string(),
            built: stored.built,
            kernel: stored.kernel,
            slurm_version: stored.slurm_version,
            muster_version: stored.muster_version,
            size_bytes: stored.size_bytes,
            ..Self::default()
        };
        match stored.gpu_driver {
            GpuDriver::Unknown => image.set_gpu_driver(ImageGpuDriver::Unknown),
            GpuDriver::Absent => image.set_gpu_driver(ImageGpuDriver::None),
            GpuDriver::Nvidia(driver) => {
                image.set_gpu_driver(match driver.modules {
                    KernelModules::Open => ImageGpuDriver::Open,
                    KernelModules::Proprietary => ImageGpuDriver::Proprietary,
                });
                image.gpu_driver_version = Some(driver.version.to_string());
                image.gpu_tools = driver.tools.iter().map(ToString::to_string).collect();
            }
        }
        image
    }
}

/// The files of an image that a booting machine fetches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Kernel,
    Root,
    Muster,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Kernel, Self::Root, Self::Muster];

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Kernel => "vmlinuz",
            Self::Root => "root.cpio",
            Self::Muster => "muster.cpio",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self { folder: state_dir.join("images") }
    }

    pub fn list(&self) -> Result<Vec<Image>> {
        let mut images = Vec::new();
        for name in subfolders(&self.folder)? {
            for version in subfolders(&self.folder.join(&name))? {
                if let Ok(image) = format!("{name}:{version}").parse() {
                    match self.get(&image) {
                        Ok(image) => images.push(image),
                        Err(error) => tracing::debug!("{error:#}"),
                    }
                }
            }
        }
        images.sort_by(|a, b| a.image.cmp(&b.image));
        Ok(images)
    }

    pub fn get(&self, image: &ImageRef) -> Result<Image> {
        let manifest = fs::read(self.folder_of(image).join(MANIFEST)).with_context(|| {
            format!("no image {image} in {}; see `muster image list`", self.folder.display())
        })?;
        let found = serde_json::from_slice(&manifest)
            .with_context(|| format!("the {MANIFEST} of {image} is damaged"))?;
        Ok(Image { image: image.clone(), ..found })
    }

    pub fn path(&self, image: &ImageRef, part: Part) -> PathBuf {
        self.folder_of(image).join(part.file_name())
    }

    /// `name` with a version one above its highest whole-number one.
    pub fn next_version(&self, name: &Name) -> Result<ImageRef> {
        let versions = subfolders(&self.folder.join(&**name))?;
        let highest = versions.iter().filter_map(|version| version.parse::<u32>().ok()).max();
        format!("{name}:{}", u64::from(highest.unwrap_or(0)) + 1)
            .parse()
            .map_err(anyhow::Error::msg)
    }

    /// Returns whether it existed. Its folder stays, empty, so that no other image gets the name
    /// that machines may still run.
    pub fn remove(&self, image: &ImageRef) -> Result<bool> {
        let folder = self.folder_of(image);
        if !fs::read_dir(&folder).is_ok_and(|mut files| files.next().is_some()) {
            return Ok(false);
        }
        let bin = self.scratch()?;
        fs::rename(&folder, bin.path().join("image"))?;
        fs::create_dir(&folder)?;
        bin.close()?;
        Ok(true)
    }

    /// A folder to gather the parts of `image` in.
    pub(super) fn draft(&self, image: &ImageRef) -> Result<TempDir> {
        let taken = self.folder_of(image).exists();
        ensure!(!taken, "{image} exists or did, and an image never changes; give a new version");
        self.scratch()
    }

    pub(super) fn publish(
        &self,
        draft: TempDir,
        image: &ImageRef,
        kernel_args: &[KernelArg],
    ) -> Result<Image> {
        let Contents { kernel, slurm_version, gpu_driver } = Contents::read(draft.path())?;
        let mut size_bytes = 0;
        for part in Part::ALL {
            size_bytes += fs::metadata(draft.path().join(part.file_name()))?.len();
        }
        let manifest = Image {
            image: image.clone(),
            built: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            kernel,
            slurm_version,
            muster_version: env!("CARGO_PKG_VERSION").into(),
            size_bytes,
            kernel_args: kernel_args.to_vec(),
            gpu_driver,
            proves_tpm: true,
        };
        fs::write(draft.path().join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
        for file in fs::read_dir(&draft)? {
            let file = file?.path();
            File::open(&file)?.sync_all()?;
            self.hand_over(&file)?;
        }
        let versions = self.folder.join(&**image.name());
        fs::create_dir_all(&versions)?;
        [&self.folder, &versions, draft.path()]
            .into_iter()
            .try_for_each(|it| self.hand_over(it))?;
        fs::rename(&draft, self.folder_of(image)).with_context(|| format!("publish {image}"))?;
        Ok(manifest)
    }

    /// Root builds images, and the server, which owns the state directory, serves and removes them.
    fn hand_over(&self, path: &Path) -> Result<()> {
        let owner = fs::metadata(self.folder.join(".."))?;
        lchown(path, Some(owner.uid()), None).with_context(|| format!("chown {}", path.display()))
    }

    fn scratch(&self) -> Result<TempDir> {
        (fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder))
            .and_then(|()| tempfile::Builder::new().prefix(".draft").tempdir_in(&self.folder))
            .with_context(|| format!("cannot write to the image store {}", self.folder.display()))
    }

    fn folder_of(&self, image: &ImageRef) -> PathBuf {
        self.folder.join(&**image.name()).join(image.version())
    }
}

fn subfolders(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("read {}", folder.display()))?,
    };
    let folders = entries.flatten().filter(|entry| entry.path().is_dir());
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}
