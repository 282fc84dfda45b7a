//! The web console and the JSON API. Both only call [`crate::api::perform`], so they can do no
//! more than the CLI can with the same key.

pub mod cli;
mod links;
mod listener;

use std::sync::Arc;

use axum::Router;
use tokio::task::JoinSet;

use self::listener::Listener;
pub use self::{links::Links, listener::Settings};
use crate::server::Control;

/// Does nothing without `--http`.
pub fn spawn(
    control: &Arc<Control>,
    settings: &Settings,
    tasks: &mut JoinSet<anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let Some(listener) = Listener::bind(control, settings)? else { return Ok(()) };
    let url = listener.url.clone();
    tracing::info!("the console is at {url}");
    control.hub.tell(|state| state.sign_in_links.console = Some(url));
    tasks.spawn(async move { listener.serve(Router::new()).await });
    Ok(())
}
