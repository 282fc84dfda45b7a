//! Gets a certificate for the node's key: by the key alone if it is known, else with the token.

use std::{sync::Arc, time::Duration};

use muster_proto::{
    credential::Credential,
    packed_facts,
    tls::{self, DialError, Trust},
    v1::{EnrollRequest, Facts, enrollment_client::EnrollmentClient},
};
use tonic::Code;
use tracing::info;

use super::{Clock, Disconnect, Identity, Refusal, Session, Witness, describe, dial_failure};

pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// The session goes on over the enrolment's connection, which saves the server a handshake.
pub(super) struct Enrolled {
    pub connection: tls::Connection,
    /// Those that the server has been told.
    pub facts: Arc<Facts>,
}

impl Session {
    pub(super) async fn enroll(
        &self,
        identity: &mut Identity,
        witness: Option<&Witness>,
        clock: &Clock<'_>,
    ) -> Result<Enrolled, Disconnect> {
        let by_key = match identity.trust() {
            Some(trust) => self.request(identity, witness, clock, trust, None).await,
            None => Err(Refusal::NoToken.into()),
        };
        match (by_key, &self.token) {
            (Err(Disconnect::Refused(_) | Disconnect::Reenroll(_)), Some(token)) => {
                let trust = Trust::Fingerprint(token.ca_fingerprint.clone());
                self.request(identity, witness, clock, trust, Some(token)).await
            }
            (outcome, _) => outcome,
        }
    }

    async fn request(
        &self,
        identity: &mut Identity,
        witness: Option<&Witness>,
        clock: &Clock<'_>,
        trust: Trust,
        token: Option<&Credential>,
    ) -> Result<Enrolled, Disconnect> {
        let connection = tls::connect_as_node(&self.servers, trust, None).await.map_err(
            |error| match error {
                // A node that has been enrolled outlasts a stranger at its server's address.
                DialError::WrongServer { .. } if identity.trust().is_none() => {
                    Refusal::Dial(error).into()
                }
                error => dial_failure(error, clock),
            },
        )?;
        let mut client = EnrollmentClient::new(connection.channel.clone());
        let tpm = match witness {
            Some(witness) => witness.prove(&mut client, identity.key_digest()).await?,
            None => None,
        };
        // Slurm knows a member by its name, so it asks a new control plane for the same one.
        let is_member = !self.link.status.borrow().cluster_id.is_empty();
        let earlier_name = identity.certified().filter(|_| is_member).map(|it| it.name.clone());
        let facts = self.facts.borrow().clone();
        let mut request = tonic::Request::new(EnrollRequest {
            token: token.map(Credential::expose).unwrap_or_default(),
            csr: identity.signing_request(&connection.channel_binding).map_err(Refusal::from)?,
            name: self.name.clone().or(earlier_name).unwrap_or_default(),
            facts: None,
            packed_facts: Some(packed_facts::pack(&facts)),
            tpm,
        });
        request.set_timeout(ANSWER_TIMEOUT);

        let response = client.enroll(request).await.map_err(|status| {
            match (is_final(status.code()), token) {
                (true, Some(_)) => Refusal::Token(describe(&status)).into(),
                (true, None) => Refusal::Removed(describe(&status)).into(),
                (false, _) => Disconnect::Retry(describe(&status)),
            }
        })?;
        let response = response.into_inner();
        info!(name = response.name, "enrolled");
        identity
            .certify(response.name, response.certificate.unwrap_or_default(), clock.server_time())
            .map_err(|problem| Disconnect::Retry(problem.into()))?;
        Ok(Enrolled { connection, facts })
    }
}

fn is_final(code: Code) -> bool {
    use Code::{AlreadyExists, InvalidArgument, PermissionDenied, Unauthenticated};
    matches!(code, Unauthenticated | PermissionDenied | InvalidArgument | AlreadyExists)
}
