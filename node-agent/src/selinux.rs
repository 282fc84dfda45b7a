//! SELinux's labels. A new file takes its folder's, which is wrong for a home and for /etc/shadow.
//! A failure is only logged, since some file systems hold no labels.

use std::path::Path;

use crate::programs;

/// As libselinux judges it.
pub fn is_enabled() -> bool {
    Path::new("/etc/selinux/config").exists() && Path::new("/sys/fs/selinux/enforce").exists()
}

/// For a file that is about to take the place of `old`.
pub fn copy_label(old: &Path, new: &Path) {
    if is_enabled() && old.exists() {
        run(&["chcon", "--reference", &old.to_string_lossy(), "--", &new.to_string_lossy()]);
    }
}

/// Gives a new folder, and what is in it, the labels that the policy has for that place.
pub fn relabel(folder: &Path) {
    if is_enabled() {
        run(&["restorecon", "-R", &folder.to_string_lossy()]);
    }
}

fn run(argv: &[&str]) {
    if let Err(error) = programs::run(argv) {
        tracing::warn!("a file may have the wrong SELinux label: {error:#}");
    }
}
