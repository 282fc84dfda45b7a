//! Reads a root filesystem as its own kernel would, so that no link leads to this host's files.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result};

/// As in Linux.
const MAX_LINKS: u32 = 40;

pub struct Tree {
    folder: PathBuf,
}

impl Tree {
    pub fn new(folder: &Path) -> Result<Self> {
        let folder =
            fs::canonicalize(folder).ok().filter(|found| found.is_dir()).with_context(|| {
                format!("{} is not a folder; for an archive, give --from", folder.display())
            })?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where `path` is on this host, if it exists.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.follow(self.folder.clone(), path.as_ref(), &mut 0)
    }

    fn follow(&self, mut place: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for part in path.components() {
            match part {
                Component::RootDir => place.clone_from(&self.folder),
                Component::ParentDir if place != self.folder => place = place.parent()?.into(),
                Component::Normal(name) => {
                    let next = place.join(name);
                    place = if next.symlink_metadata().ok()?.is_symlink() {
                        *links = Some(*links + 1).filter(|links| *links <= MAX_LINKS)?;
                        self.follow(place, &fs::read_link(next).ok()?, links)?
                    } else {
                        next
                    };
                }
                _ => {}
            }
        }
        Some(place)
    }

    /// What `path` itself is, also if that is a link to nothing.
    pub fn entry(&self, path: impl AsRef<Path>) -> Option<fs::Metadata> {
        let path = path.as_ref();
        self.find(path.parent()?)?.join(path.file_name()?).symlink_metadata().ok()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.find(path).is_some()
    }

    /// Never a device or a pipe, which could have no end.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.find(path).filter(|file| file.is_file())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        fs::read(self.file(path)?).ok()
    }

    /// Empty if there is no such file.
    pub fn text(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&self.read(path).unwrap_or_default()).into_owned()
    }

    /// The value of `key` in a file of `KEY=value` lines.
    pub fn setting(&self, path: &str, key: &str) -> Option<String> {
        let text = self.text(path);
        let mut lines = text.lines().rev();
        let value = lines.find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim_matches(['"', '\'']).to_owned())
    }

    /// The path of each thing in `folder`, in order.
    pub fn children(&self, folder: &str) -> Vec<String> {
        let entries = self.find(folder).and_then(|found| fs::read_dir(found).ok());
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut paths = Vec::from_iter(names.map(|name| format!("{folder}/{}", name.display())));
        paths.sort();
        paths
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_tree() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("etc")).unwrap();
        fs::write(folder.path().join("etc/passwd"), "inside").unwrap();
        let links = [("absolute", "/etc/passwd"), ("up", "../../../etc"), ("circle", "circle")];
        for (name, target) in links {
            symlink(target, folder.path().join(name)).unwrap();
        }
        let tree = Tree::new(folder.path()).unwrap();
        assert_eq!(tree.text("absolute"), "inside");
        assert_eq!(tree.text("up/passwd"), "inside");
        assert!(!tree.has("circle") && !tree.has("up/group"));
    }
}
