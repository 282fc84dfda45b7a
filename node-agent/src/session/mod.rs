//! The agent's tie to the control plane: it enrols, holds one stream, and comes back after any loss.
//!
//! A session sees the machine only through channels, so thousands can run in one process.

mod assignment;
mod attest;
mod call;
mod clock;
mod enroll;
mod identity;
mod stream;

use std::{error::Error, net::IpAddr, sync::Arc, time::Duration};

use muster_proto::{
    credential::Credential,
    tls::DialError,
    v1::{Condition, Facts, Health, Host},
};
use tokio::{sync::watch, time};
use tracing::warn;

pub use self::identity::{Identity, IdentityError};
use self::{attest::Witness, clock::Clock};
use crate::{backoff::Backoff, links::SessionLink, monitor::Samples};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_millis(3500);

pub struct Session {
    pub servers: Vec<String>,
    pub token: Option<Credential>,
    /// The name to ask for. The control plane decides.
    pub name: Option<String>,
    /// Where other nodes reach this one, if not on its route to the server.
    pub address: Option<IpAddr>,
    pub host: Host,
    pub boot_id: String,
    pub facts: watch::Receiver<Arc<Facts>>,
    pub health: watch::Receiver<Health>,
    pub samples: Samples,
    /// Replaces the conditions about the clock, which come back in `health`.
    pub report_clock: Box<dyn Fn(Vec<Condition>) + Send + Sync>,
    pub link: SessionLink,
}

/// Why a session gave up. Trying again cannot help.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "this node is not enrolled: get a token with `muster token create`, and pass it with \
         --token, --token-file or MUSTER_TOKEN"
    )]
    NoToken,
    #[error("the control plane refused to enrol this node: {0}")]
    Token(String),
    #[error(
        "the control plane no longer accepts this node: {0}. To bring it back, start the agent \
         with a new token"
    )]
    Removed(String),
    #[error(transparent)]
    Dial(DialError),
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

/// How one attempt ended.
enum Disconnect {
    Refused(Refusal),
    Retry(String),
    /// The certificate is in doubt: enrolling again will settle it.
    Reenroll(String),
}

impl From<Refusal> for Disconnect {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Session {
    /// Runs until the control plane refuses this node for good.
    pub async fn run(self, identity: Identity) -> Refusal {
        let clock = Clock::new(&*self.report_clock);
        tokio::select! {
            refusal = self.keep_trying(identity, &clock) => refusal,
            never = clock.keep_checking() => match never {},
        }
    }

    async fn keep_trying(&self, mut identity: Identity, clock: &Clock<'_>) -> Refusal {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY).with_jitter();
        let mut certified = identity.certified().is_some();
        // A machine with a TPM shows it at each start, which pins it, or tells of a new board.
        let mut has_tpm_to_show = identity.tpm.is_some();
        // Its role must not wait for that, as the control plane may be down.
        if let Some(earlier) = identity.certified() {
            self.link.name.send_replace(Some(earlier.name.clone()));
        }
        let mut witness: Option<Witness> = None;
        let mut last_reason = String::new();
        loop {
            let attempt = async {
                let mut enrolled = None;
                // A TPM that fails takes no node offline whose certificate is good.
                has_tpm_to_show &= witness.take_if(|witness| witness.has_failed()).is_none();
                if let Some(device) = identity.tpm.as_ref().filter(|_| witness.is_none())
                    && (!certified || has_tpm_to_show)
                {
                    witness = Witness::open(device).await;
                    has_tpm_to_show &= witness.is_some();
                }
                if !certified || has_tpm_to_show {
                    enrolled = Some(self.enroll(&mut identity, witness.as_ref(), clock).await?);
                    (certified, has_tpm_to_show, witness) = (true, false, None);
                }
                self.hold_stream(&mut identity, clock, enrolled).await
            };
            let started = time::Instant::now();
            let Err(disconnect) = attempt.await;
            if self.link.connected.send_replace(false) {
                backoff.stream_lasted(started.elapsed());
                last_reason.clear();
            }
            let reason = match disconnect {
                Disconnect::Refused(refusal) => return refusal,
                Disconnect::Retry(reason) => reason,
                Disconnect::Reenroll(reason) => {
                    certified = false;
                    reason
                }
            };
            if reason != last_reason {
                warn!("{reason}; will keep trying");
                last_reason = reason;
            }
            time::sleep(backoff.next_wait()).await;
        }
    }
}

fn dial_failure(error: DialError, clock: &Clock<'_>) -> Disconnect {
    match error {
        DialError::NoAddress | DialError::BadAddress(_) => Refusal::Dial(error).into(),
        DialError::BadMaterial { .. } | DialError::WrongServer { .. } => {
            Disconnect::Reenroll(error.to_string())
        }
        DialError::Clock { .. } => {
            clock.report_unmeasured(error.to_string());
            Disconnect::Retry(error.to_string())
        }
        _ => Disconnect::Retry(error.to_string()),
    }
}

/// The server's words, or for a broken connection what broke it.
fn describe(status: &tonic::Status) -> String {
    match std::iter::successors(status.source(), |&cause| cause.source()).last() {
        Some(cause) => format!("lost the control plane: {cause}"),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}
