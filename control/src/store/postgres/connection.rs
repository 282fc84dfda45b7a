//! Where a PostgreSQL database is, and how it is reached.

use std::{fmt, path::Path};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::{
    Client, Config,
    config::{Host, SslMode},
    error::SqlState,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::timely;

/// Refusals that waiting does not mend.
const MISTAKES: [SqlState; 3] = [
    SqlState::INVALID_PASSWORD,
    SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
    SqlState::INVALID_CATALOG_NAME,
];

/// Displays without its password.
#[derive(Clone)]
pub struct Database {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Database {
    /// With `ca`, the connection must be TLS, to a server of that CA and of the URL's host name.
    pub fn new(url: &str, ca: Option<&Path>) -> Result<Self> {
        const FORM: &str = "--database must be like postgres://USER:PASSWORD@HOST:PORT/NAME";
        ensure!(url.starts_with("postgres://") || url.starts_with("postgresql://"), FORM);
        // The rest of such a password would pass for the host, which errors name.
        ensure!(url.matches('@').count() <= 1, "write an @ in the database's password as %40");
        ensure!(!url.contains("sslmode=verify"), "leave sslmode out, and give --database-ca");
        let mut config: Config = url.parse().context(FORM)?;
        config.application_name("muster");

        let mut roots = RootCertStore::empty();
        if let Some(ca) = ca {
            let unreadable = || format!("cannot read a CA certificate from {}", ca.display());
            for certificate in CertificateDer::pem_file_iter(ca).with_context(unreadable)? {
                roots.add(certificate.with_context(unreadable)?).with_context(unreadable)?;
            }
            ensure!(!roots.is_empty(), unreadable());
        }
        ensure!(
            ca.is_some() || config.get_ssl_mode() != SslMode::Require,
            "sslmode=require needs --database-ca, the CA of the database's certificate"
        );
        config.ssl_mode(if ca.is_some() { SslMode::Require } else { SslMode::Disable });
        let tls = ClientConfig::builder_with_provider(muster_proto::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub(super) async fn connect(&self) -> Result<Client> {
        let connected = timely(self.config.connect(self.tls.clone())).await;
        let (client, connection) = connected.map_err(|error| {
            let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
            match code.is_some_and(|code| MISTAKES.contains(code)) {
                true => error,
                false => error.context(Unreachable),
            }
        })?;
        tokio::spawn(connection);
        Ok(client)
    }
}

/// Marks the errors of connecting, which may pass.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect")]
pub struct Unreachable;

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "the database {name}")?;
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => write!(f, " on {host}"),
            Some(Host::Unix(folder)) => write!(f, " at {}", folder.display()),
            None => Ok(()),
        }
    }
}
