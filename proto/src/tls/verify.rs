//! Picks the CA that a server's certificate must come from. rustls does the verifying.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::{DialError, Trust, provider, unusable};

#[derive(Debug)]
pub struct Verifier {
    bundle: RootCertStore,
    fingerprint: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(trust: Trust) -> Result<Self, DialError> {
        let mut bundle = RootCertStore::empty();
        let fingerprint = match trust {
            Trust::Fingerprint(fingerprint) => Some(fingerprint),
            Trust::Bundle(pem) => {
                for ca in CertificateDer::pem_slice_iter(pem.as_bytes()) {
                    bundle
                        .add(ca.map_err(unusable("CA bundle"))?)
                        .map_err(unusable("CA bundle"))?;
                }
                if bundle.is_empty() {
                    return Err(unusable("CA bundle")("it holds no certificate"));
                }
                None
            }
        };
        Ok(Self { bundle, fingerprint, algorithms: provider().signature_verification_algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut roots = self.bundle.clone();
        if let Some(fingerprint) = &self.fingerprint {
            let pinned = chain.iter().find(|ca| crate::digest(ca) == *fingerprint);
            roots.add(pinned.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        }
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Puts a failed handshake in terms of what to mend.
pub fn explain(address: String, cause: Error) -> DialError {
    let hours = |from: UnixTime, to: UnixTime| to.as_secs().saturating_sub(from.as_secs()) / 3600;
    match cause {
        Error::InvalidCertificate(CertificateError::ExpiredContext { time, not_after }) => {
            DialError::Clock { address, when: format!("ended {} h ago", hours(not_after, time)) }
        }
        Error::InvalidCertificate(CertificateError::NotValidYetContext { time, not_before }) => {
            DialError::Clock { address, when: format!("begins in {} h", hours(time, not_before)) }
        }
        Error::InvalidCertificate(_) => DialError::WrongServer { address },
        cause => DialError::Handshake { address, cause },
    }
}
