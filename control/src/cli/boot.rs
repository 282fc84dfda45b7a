//! `image` and `boot`.

use std::{env, path::PathBuf};

use anyhow::Context;
use muster_model::{boot::ImageRef, names::Name};
use muster_proto::v1::*;
use muster_server::{
    drivers::images::{self, BUILT_IN_RECIPES, Container, GpuCheck, Hints, Recipe, Source, Store},
    state_dir::DEFAULT_STATE_DIR,
};

use super::{
    Exit, cell,
    changes::say,
    format::{self, Output, harmless, table},
};
use crate::{
    client::{Target, call},
    settings_file::SettingsFile,
};

/// What diskless nodes run
#[derive(clap::Subcommand)]
pub enum ImageCommand {
    /// Build a Debian image and print its name. Run it as root on the server
    Build {
        /// `base`, `nvidia`, `nvidia-debian` or a recipe file
        recipe: PathBuf,
        /// Keep installed packages here, and use them again while the recipe is unchanged
        #[arg(long, value_name = "DIR")]
        cache: Option<PathBuf>,
        #[command(flatten)]
        place: Place,
    },
    /// Make an image of a container image or a root filesystem, and print its name. Run it as root on the server
    Import {
        name: Name,
        #[command(flatten)]
        source: SourceFlags,
        #[command(flatten)]
        hints: Hints,
        #[command(flatten)]
        place: Place,
    },
    /// Print a built-in recipe
    Recipe {
        #[arg(value_parser = BUILT_IN_RECIPES.map(|(name, _)| name))]
        name: String,
    },
    /// Show the images, and what needs each
    List(Output),
    /// Delete an image that nothing needs
    Remove {
        #[arg(value_name = "NAME:VERSION")]
        image: ImageRef,
    },
}

#[derive(clap::Args)]
pub struct SourceFlags {
    /// A container image: docker://REGISTRY/NAME:TAG, or an OCI or Docker archive
    // A String, since clap would repeat a refused value, and any password in it.
    #[arg(long, value_name = "IMAGE", required_unless_present = "root")]
    from: Option<String>,
    /// The registry's credentials, as `skopeo login` writes them [default: skopeo's own file]
    #[arg(long, value_name = "FILE", conflicts_with = "root")]
    authfile: Option<PathBuf>,
    /// An unpacked filesystem, which is only read
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    root: Option<PathBuf>,
}

impl SourceFlags {
    fn parse(self) -> anyhow::Result<Source> {
        match self.from {
            Some(from) => Container::new(&from, self.authfile).map(Source::Container),
            None => self.root.map(Source::Folder).context("give --from or --root"),
        }
    }
}

#[derive(clap::Args)]
pub struct Place {
    /// The new image's version [default: the next whole number]
    #[arg(long, value_name = "VERSION")]
    version: Option<String>,
    /// Do not look for a GPU driver or check it, as for an image that gets its driver at boot
    #[arg(long)]
    no_gpu_check: bool,
    /// The server's state directory
    #[arg(long, value_name = "DIR", env = "MUSTER_STATE_DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    #[command(flatten)]
    file: muster_server::settings::file::Flag,
}

impl Place {
    fn make(
        &self,
        name: &Name,
        maker: impl FnOnce(&images::Target) -> anyhow::Result<images::Image>,
    ) -> anyhow::Result<()> {
        let store = Store::in_state_dir(&std::path::absolute(&self.state_dir)?);
        let image = match &self.version {
            Some(version) => format!("{name}:{version}").parse().map_err(anyhow::Error::msg)?,
            None => store.next_version(name)?,
        };
        let program = env::current_exe()?;
        let binaries = program.parent().context("this program is in no folder")?;
        let gpu_check = if self.no_gpu_check { GpuCheck::Skip } else { GpuCheck::Run };
        let made =
            Image::from(maker(&images::Target { store: &store, image, binaries, gpu_check })?);
        eprintln!(
            "Linux {}, Slurm {}, {} MiB\nGPU driver: {}",
            made.kernel,
            made.slurm_version,
            made.size_bytes >> 20,
            gpu_driver(&made)
        );
        format::print(&made.image)
    }
}

/// Such as `595.91.07 open (fabric_manager, nvlsm)`.
fn gpu_driver(image: &Image) -> String {
    let kind = image.gpu_driver();
    match &image.gpu_driver_version {
        None => kind.to_string(),
        Some(version) if image.gpu_tools.is_empty() => format!("{version} {kind}"),
        Some(version) => format!("{version} {kind} ({})", image.gpu_tools.join(", ")),
    }
}

impl ImageCommand {
    pub async fn run(mut self, target: &Target, file: &SettingsFile) -> anyhow::Result<()> {
        if let Self::Build { place, .. } | Self::Import { place, .. } = &mut self {
            file.fill_state_dir(&mut place.state_dir)?;
        }
        match self {
            Self::Build { recipe, cache, place } => {
                let (recipe, cache) =
                    (Recipe::load(&recipe)?, cache.map(std::path::absolute).transpose()?);
                place.make(&recipe.name, |target| images::build(&recipe, cache.as_deref(), target))
            }
            Self::Import { name, source, hints, place } => {
                let source = source.parse()?;
                place.make(&name, |target| images::import(&source, &hints, target))
            }
            Self::Recipe { name } => {
                format::print(images::built_in_recipe(&name).unwrap_or_default())
            }
            Self::List(output) => {
                let link = target.connect().await?;
                let images =
                    call!(link, boot_client::BootClient, list_images, ListImagesRequest {})?.images;
                let row = |image: Image| {
                    let gpu_driver = gpu_driver(&image);
                    vec![
                        image.image,
                        image.built,
                        image.kernel,
                        image.slurm_version,
                        format!("{} MiB", image.size_bytes >> 20),
                        gpu_driver,
                        cell(Some(image.needed_by.join(", "))),
                        cell(Some(image.nodes)),
                    ]
                };
                let header = [
                    "IMAGE",
                    "BUILT",
                    "KERNEL",
                    "SLURM",
                    "SIZE",
                    "GPU DRIVER",
                    "NEEDED BY",
                    "NODES",
                ];
                output.print(&images, || table(&header, images.iter().cloned().map(row)))
            }
            Self::Remove { image } => {
                let (link, image) = (target.connect().await?, image.to_string());
                call!(link, boot_client::BootClient, remove_image, RemoveImageRequest { image })
                    .map(say)
            }
        }
    }
}

/// Machines that boot from the network
#[derive(clap::Subcommand)]
pub enum BootCommand {
    /// Show the last stage that each machine reached. Exits 1 if one has failed, or none can boot
    Status(Output),
    /// Let these machines enrol once within an hour: for a boot that no BMC was told to make, or after a repair
    Approve {
        #[arg(value_name = "HOSTLIST")]
        machines: String,
    },
}

impl BootCommand {
    pub async fn run(self, target: &Target) -> anyhow::Result<()> {
        let link = target.connect().await?;
        let output = match self {
            Self::Status(output) => output,
            Self::Approve { machines } => {
                let request = ApproveBootsRequest { machines };
                return call!(link, boot_client::BootClient, approve_boots, request).map(say);
            }
        };
        let status =
            call!(link, boot_client::BootClient, get_boot_status, GetBootStatusRequest {})?;
        let row = |it: MachineBoot| {
            vec![it.name, it.state, it.stage, cell(it.attempt), cell(it.image), cell(it.reason)]
        };
        let header = ["NAME", "STATE", "STAGE", "ATTEMPT", "IMAGE", "REASON"];
        output.print(&status, || table(&header, status.machines.iter().cloned().map(row)))?;
        if let Some(problem) = &status.problem {
            eprintln!("no machine can boot: {}", harmless(problem));
        }
        let has_failures =
            status.machines.iter().any(|machine| machine.state_kind() == BootState::Failed);
        if has_failures || status.problem.is_some() { Err(Exit(1).into()) } else { Ok(()) }
    }
}
