//! Tasks that watch the state and act on the world outside it. Each only repeats idempotent steps.

pub mod git;
pub mod hooks;
mod program;
mod webhook;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::server::Control;

/// An executor that returns an error stops the server.
pub fn spawn(control: &Arc<Control>, tasks: &mut JoinSet<anyhow::Result<()>>) {
    tasks.spawn(crate::boot::run(control.clone()));
    tasks.spawn(hooks::run(control.clone()));
    tasks.spawn(crate::machines::waker::run(control.clone()));
    tasks.spawn(git::follow(control.clone()));
    tasks.spawn(webhook::run(control.clone()));
}
