//! The one service that is open without a credential.

use muster_proto::v1::{
    EnrollRequest, EnrollResponse, TpmChallenge, TpmChallengeRequest, enrollment_server::Enrollment,
};
use tonic::{Request, Response, Status};

use super::{
    Grpc,
    peer::{Peer, Stage},
};
use crate::{
    ca::NodeKey, error::Error, metrics::METRICS, state::identity::Applicant,
    wire::measured::Measured,
};

#[tonic::async_trait]
impl Enrollment for Grpc {
    async fn challenge_tpm(
        &self,
        request: Request<TpmChallengeRequest>,
    ) -> Result<Response<TpmChallenge>, Status> {
        let peer = Peer::of(request.extensions());
        Ok(Response::new(self.0.attestor.challenge(request.get_ref(), &peer.channel_binding)?))
    }

    async fn enroll(
        &self,
        request: Request<EnrollRequest>,
    ) -> Result<Response<EnrollResponse>, Status> {
        let control = &self.0;
        let peer = Peer::of(request.extensions());
        let EnrollRequest { token, csr, name, facts, packed_facts, tpm } = request.into_inner();
        let (key, is_bound) = NodeKey::from_csr(&csr, &peer.channel_binding)?;
        let verify = |proof| control.attestor.verify(&proof, &key.digest, &peer.channel_binding);
        let tpm = tpm.map(verify).transpose()?;
        let is_certified = tpm.as_ref().is_some_and(|tpm| tpm.maker.is_some());
        let measured = match packed_facts {
            None => Measured::new(facts)?,
            Some(packed) => Measured::unpack(packed)?,
        };
        let applicant = Applicant {
            key: key.digest.clone(),
            asked_name: (!name.is_empty())
                .then(|| name.parse())
                .transpose()
                .map_err(Error::from)?,
            measured: measured.clone(),
            peer: peer.address,
            tpm,
            lacks_makers_certificate: control.attestor.knows_makers() && !is_certified,
        };
        let enrolled = control.hub.write(move |state| state.enroll(&token, applicant)).await;
        let name = enrolled.inspect_err(|why| METRICS.enrolment_refused(peer.address, why))?;
        let certificate =
            control.ca.certify_node(&name, &key, control.settings.certificate_life)?;
        if is_bound && peer.key.set(key.into()).is_ok() {
            *peer.stage.lock().await = Stage::BeforeHello { facts: Some(measured.into()) };
        }
        Ok(Response::new(EnrollResponse { name: name.to_string(), certificate: Some(certificate) }))
    }
}
