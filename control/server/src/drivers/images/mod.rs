//! Node images: a kernel and two initrds, made from a recipe, a container image or a folder.
//!
//! `root.cpio` holds the distribution and is slow to make. `muster.cpio` holds Muster's binaries,
//! units and `/init`, and takes seconds. Both are served to anyone who asks, so neither holds a
//! secret.

mod adaptation;
mod bootstrap;
mod container;
pub(crate) mod cpio;
mod distribution;
mod glibc;
mod gpu_driver;
mod kernel;
mod module_signing;
mod muster_layer;
mod progress;
mod recipe;
mod root_layer;
mod signing_key;
mod slurm;
mod store;
mod survey;
mod tools;
mod tree;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use muster_model::boot::ImageRef;

use adaptation::Adaptation;
pub use container::Container;
pub use recipe::{BUILT_IN_RECIPES, KernelArg, Recipe, built_in_recipe};
pub use store::{Image, Part, Store};
use survey::Survey;
pub use survey::{GpuCheck, Hints};
use tree::Tree;

/// What a new image is called, and where Muster's own part of it comes from.
pub struct Target<'a> {
    pub store: &'a Store,
    pub image: ImageRef,
    /// The folder that holds `muster` and `muster-agent`.
    pub binaries: &'a Path,
    pub gpu_check: GpuCheck,
}

/// What an image is imported from.
pub enum Source {
    /// Only read.
    Folder(PathBuf),
    Container(Container),
}

/// A site's own filesystem is taken as it was meant. A container's was not made for a machine.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Site,
    Container,
}

/// Builds a Debian image. With a `cache`, packages are installed once for each distinct recipe.
pub fn build(recipe: &Recipe, cache: Option<&Path>, target: &Target) -> Result<Image> {
    let draft = target.store.draft(&target.image)?;
    let signer = recipe.signer()?;
    let signer = signer.as_ref();
    muster_layer::pack(target, &Adaptation::default(), draft.path())?;
    match cache {
        Some(cache) => {
            let layer = cache.join(bootstrap::fingerprint(recipe, signer, target.gpu_check)?);
            if layer.exists() {
                eprintln!("==> Taking the installed packages from {}", layer.display());
            } else {
                fs::create_dir_all(cache).with_context(|| format!("create {}", cache.display()))?;
                let fresh = tempfile::tempdir_in(cache)?;
                bootstrap::pack(recipe, signer, target, fresh.path())?;
                // A build beside this one may have been first.
                fs::rename(&fresh, &layer)
                    .or_else(|error| layer.exists().then_some(()).ok_or(error))?;
            }
            for file in fs::read_dir(&layer)? {
                let file = file?;
                let copy = draft.path().join(file.file_name());
                fs::hard_link(file.path(), &copy)
                    .or_else(|_| fs::copy(file.path(), &copy).map(drop))?;
            }
        }
        None => bootstrap::pack(recipe, signer, target, draft.path())?,
    }
    target.store.publish(draft, &target.image, &recipe.kernel_args)
}

/// Makes an image of a filesystem that was made elsewhere.
pub fn import(source: &Source, hints: &Hints, target: &Target) -> Result<Image> {
    let draft = target.store.draft(&target.image)?;
    let scratch = tempfile::tempdir_in(&draft)?;
    let (tree, origin) = match source {
        Source::Folder(folder) => (Tree::new(folder)?, Origin::Site),
        Source::Container(image) => (Tree::new(&image.unpack(scratch.path())?)?, Origin::Container),
    };
    let survey =
        progress::step("Checking what it holds", || Survey::of(tree, origin, hints, target))?;
    let adaptation = Adaptation::of(&survey, origin);
    muster_layer::pack(target, &adaptation, draft.path())?;
    root_layer::pack(survey, &adaptation, draft.path())?;
    progress::step("Storing the image", || {
        scratch.close()?;
        target.store.publish(draft, &target.image, &hints.kernel_args)
    })
}
