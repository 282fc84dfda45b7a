//! Checks that a caller holds a TPM's endorsement key, by credential activation (TPM 2.0, part 1,
//! "Credential Protection"), and whether a maker has certified that key.
//!
//! Nothing is kept between challenge and answer: the answer is a MAC over the endorsement key, the
//! node's key and the connection.

use std::{fs::File, path::Path};

use anyhow::{Context, ensure};
use aws_lc_rs::{
    cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey},
    encoding::AsDer,
    hmac,
    rsa::{OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicKeyComponents},
};
use muster_model::identity::Tpm;
use muster_proto::{
    digest,
    tls::ChannelBinding,
    tpm::{KeyBinding, MAX_CERTIFICATE_BYTES, MODULUS_BYTES},
    v1::{TpmChallenge, TpmChallengeRequest, TpmProof},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{
    parse_x509_certificate,
    prelude::{FromDer, SubjectPublicKeyInfo},
    public_key::RSAPublicKey,
};

use crate::{
    error::{Error, Result},
    files::Text,
    vault::random,
};

const EXPONENT: &[u8] = &[1, 0, 1];
const MAX_CA_FILE_BYTES: usize = 16 << 20;

pub struct Attestor {
    answers: hmac::Key,
    makers: Vec<MakerCa>,
}

struct MakerCa {
    name: String,
    subject: Vec<u8>,
    public_key: Vec<u8>,
}

impl Attestor {
    pub fn new(ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            read_cas(path).with_context(|| format!("cannot use --tpm-ca {}", path.display()))
        };
        let makers = ca_file.map(read).transpose()?.unwrap_or_default();
        Ok(Self { answers: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()), makers })
    }

    pub fn knows_makers(&self) -> bool {
        !self.makers.is_empty()
    }

    pub fn challenge(
        &self,
        request: &TpmChallengeRequest,
        connection: &ChannelBinding,
    ) -> Result<TpmChallenge> {
        let TpmChallengeRequest { modulus, node_key } = request;
        let key = endorsement_key(modulus)?;
        let answer = hmac::sign(&self.answers, &question(modulus, node_key, connection));
        make_credential(key, node_key, answer.as_ref())
            .map_err(|_| Error::Invalid("the endorsement key or the node's is not usable".into()))
    }

    pub fn verify(
        &self,
        proof: &TpmProof,
        node_key: &str,
        connection: &ChannelBinding,
    ) -> Result<Tpm> {
        let key = endorsement_key(&proof.modulus)?;
        hmac::verify(&self.answers, &question(&proof.modulus, node_key, connection), &proof.answer)
            .map_err(|_| Error::Denied("the TPM's answer is not for this enrolment".into()))?;
        let der = key.as_der().context("cannot encode an endorsement key")?;
        let key = digest(der.as_ref()).parse().context("a digest is a fingerprint")?;
        Ok(Tpm { key, maker: self.maker_of(proof) })
    }

    /// Dates are not checked: a chip outlives its certificate, and cannot get another.
    fn maker_of(&self, proof: &TpmProof) -> Option<String> {
        if !self.knows_makers() || proof.certificate.len() > MAX_CERTIFICATE_BYTES {
            return None;
        }
        let (_, certificate) = parse_x509_certificate(&proof.certificate).ok()?;
        // Some makers label the key as RSAES-OAEP, so it is read whatever its algorithm says.
        let bits = &certificate.public_key().subject_public_key.data;
        let (_, certified) = RSAPublicKey::from_der(bits).ok()?;
        let modulus = certified.modulus.strip_prefix(&[0]).unwrap_or(certified.modulus);
        if (modulus, certified.exponent) != (&proof.modulus, EXPONENT) {
            return None;
        }
        let has_signed = |ca: &&MakerCa| {
            ca.subject == certificate.issuer().as_raw()
                && SubjectPublicKeyInfo::from_der(&ca.public_key)
                    .is_ok_and(|(_, key)| certificate.verify_signature(Some(&key)).is_ok())
        };
        self.makers.iter().find(has_signed).map(|ca| ca.name.clone())
    }
}

fn read_cas(path: &Path) -> anyhow::Result<Vec<MakerCa>> {
    let pem = Text::read(File::open(path)?, MAX_CA_FILE_BYTES)?.lossy;
    let mut cas = Vec::new();
    for (der, number) in CertificateDer::pem_slice_iter(pem.as_bytes()).zip(1..) {
        let damaged = || format!("its certificate number {number} is damaged");
        let der = der.with_context(damaged)?;
        let (_, ca) = parse_x509_certificate(&der).with_context(damaged)?;
        let common_name = ca.subject().iter_common_name().find_map(|name| name.as_str().ok());
        cas.push(MakerCa {
            name: common_name.map_or_else(|| ca.subject().to_string(), str::to_owned),
            subject: ca.subject().as_raw().to_vec(),
            public_key: ca.public_key().raw.to_vec(),
        });
    }
    ensure!(!cas.is_empty(), "it holds no certificate in PEM; `openssl x509` converts from DER");
    Ok(cas)
}

fn endorsement_key(modulus: &[u8]) -> Result<PublicKeyComponents<&[u8]>> {
    match modulus.len() == MODULUS_BYTES && modulus[0] >= 0x80 {
        true => Ok(PublicKeyComponents { n: modulus, e: EXPONENT }),
        false => Err(Error::Invalid("the endorsement key is not RSA-2048".into())),
    }
}

/// Only the last part varies in length.
fn question(modulus: &[u8], node_key: &str, connection: &ChannelBinding) -> Vec<u8> {
    [modulus, connection.as_ref(), node_key.as_bytes()].concat()
}

/// What `TPM2_MakeCredential` gives for a key of the standard template.
fn make_credential(
    key: PublicKeyComponents<&[u8]>,
    node_key: &str,
    credential: &[u8],
) -> anyhow::Result<TpmChallenge> {
    let name = KeyBinding::of(node_key)?.name()?;
    let seed = random::<32>();
    let mut secret = vec![0; MODULUS_BYTES];
    let key = OaepPublicEncryptingKey::new(key.try_into()?)?;
    key.encrypt(&OAEP_SHA256_MGF1SHA256, &seed, &mut secret, Some(b"IDENTITY\0"))?;

    let storage_key = UnboundCipherKey::new(&AES_128, &derive(&seed, b"STORAGE\0", &name, 128))?;
    let mut sealed = sized(credential);
    let zeros = EncryptionContext::Iv128([0; 16].into());
    EncryptingKey::cfb128(storage_key)?.less_safe_encrypt(&mut sealed, zeros)?;

    let integrity_key = hmac::Key::new(hmac::HMAC_SHA256, &derive(&seed, b"INTEGRITY\0", &[], 256));
    let integrity = hmac::sign(&integrity_key, &[&sealed[..], &name].concat());
    Ok(TpmChallenge { credential_blob: [sized(integrity.as_ref()), sealed].concat(), secret })
}

/// The standard's KDFa, for at most one block of SHA-256.
fn derive(seed: &[u8], label: &[u8], context: &[u8], bits: u32) -> Vec<u8> {
    let input = [&1u32.to_be_bytes(), label, context, &bits.to_be_bytes()].concat();
    let block = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed), &input);
    block.as_ref()[..bits as usize / 8].to_vec()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
