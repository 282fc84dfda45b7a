use crate::server::{self, Server, Settings};

/// Run the control plane. The first start makes the CA, the store and admin.toml
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
        let stop = server::stop_signal()?;
        let mut server = Server::start(self.settings).await?;
        let outcome = tokio::select! {
            () = stop => Ok(()),
            error = server.failure() => Err(error),
        };
        server.stop().await;
        outcome
    }
}
