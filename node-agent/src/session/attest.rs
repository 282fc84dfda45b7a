//! Has the TPM vouch for the node's key, on the connection that the node enrols over.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use muster_proto::v1::{TpmChallengeRequest, TpmProof, enrollment_client::EnrollmentClient};
use tokio::{task::spawn_blocking, time::timeout};
use tonic::transport::Channel;
use tracing::warn;

use super::{Disconnect, describe};
use crate::tpm::Tpm;

/// Slow chips take half a minute for an RSA key.
const PATIENCE: Duration = Duration::from_secs(90);

/// A TPM with its endorsement key loaded.
pub(super) struct Witness {
    tpm: Arc<Mutex<Tpm>>,
    has_failed: AtomicBool,
}

impl Witness {
    /// Without one the node still asks, and the control plane decides whether that will do.
    pub async fn open(device: &Path) -> Option<Self> {
        let path = device.to_owned();
        let opened = patiently(move || Tpm::open(&path)).await;
        let opened = opened.inspect_err(|why| warn!("cannot use the TPM {device:?}: {why:#}"));
        opened.ok().map(|tpm| Self { tpm: Arc::new(Mutex::new(tpm)), has_failed: false.into() })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// `None` if the TPM fails.
    pub async fn prove(
        &self,
        client: &mut EnrollmentClient<Channel>,
        node_key: String,
    ) -> Result<Option<TpmProof>, Disconnect> {
        let Ok((modulus, certificate)) =
            self.tpm.try_lock().map(|tpm| (tpm.modulus.clone(), tpm.certificate.clone()))
        else {
            return Ok(None);
        };
        let request = TpmChallengeRequest { modulus: modulus.clone(), node_key: node_key.clone() };
        let mut request = tonic::Request::new(request);
        request.set_timeout(super::enroll::ANSWER_TIMEOUT);
        let challenge = client.challenge_tpm(request).await;
        let challenge = challenge.map_err(|status| Disconnect::Retry(describe(&status)))?;
        let tpm = self.tpm.clone();
        let answer = patiently(move || {
            tpm.lock().expect("no holder panics").answer(&node_key, challenge.get_ref())
        });
        let answer = answer.await.inspect_err(|why| warn!("the TPM proves nothing: {why:#}"));
        self.has_failed.store(answer.is_err(), Ordering::Relaxed);
        Ok(answer.ok().map(|answer| TpmProof { modulus, certificate, answer }))
    }
}

async fn patiently<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    timeout(PATIENCE, spawn_blocking(work)).await.context("it does not answer")??
}
