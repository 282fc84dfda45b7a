//! The state file, which a test and several processes with the library share.

use std::{
    env,
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify},
};

use crate::State;

pub const STATE_VARIABLE: &str = "MOCK_NVML_STATE";

/// Replaces the file in one step.
pub fn create(path: &Path, state: &State) -> io::Result<()> {
    let partial = path.with_extension("partial");
    fs::write(&partial, serde_json::to_vec(state)?)?;
    fs::rename(partial, path)
}

pub fn read(path: &Path) -> io::Result<State> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

pub fn edit<T>(path: &Path, change: impl FnOnce(&mut State) -> T) -> io::Result<T> {
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    let mut state = read(path)?;
    let outcome = change(&mut state);
    create(path, &state)?;
    Ok(outcome)
}

/// Slurm starts prologs and epilogs with an environment of its own, so they get the default.
pub(crate) fn path() -> PathBuf {
    env::var_os(STATE_VARIABLE).unwrap_or("/etc/mock-nvml/state.json".into()).into()
}

/// Parsed again only when the file was replaced. The last one is held open, so that a new one
/// cannot have its inode number.
pub(crate) fn current() -> io::Result<Arc<State>> {
    static LAST: Mutex<Option<(File, u64, Arc<State>)>> = Mutex::new(None);
    let mut last = LAST.lock().expect("no holder panics");
    let inode = fs::metadata(path())?.ino();
    if let Some((_, _, state)) = last.as_ref().filter(|(_, held, _)| *held == inode) {
        return Ok(state.clone());
    }
    let file = File::open(path())?;
    let state = Arc::new(serde_json::from_str::<State>(&io::read_to_string(&file)?)?);
    let inode = file.metadata()?.ino();
    *last = Some((file, inode, state.clone()));
    Ok(state)
}

/// Lets an event set sleep as the real one does, so that idle costs can be measured.
pub(crate) struct Changes(Inotify);

impl Changes {
    pub fn watch() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        inotify.add_watch(path().parent().unwrap_or(Path::new(".")), AddWatchFlags::IN_MOVED_TO)?;
        Ok(Self(inotify))
    }

    /// Whether the file changed in time.
    pub fn wait(&self, limit: Duration) -> bool {
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], limit);
        self.0.read_events().is_ok()
    }
}
