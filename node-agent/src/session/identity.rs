//! The node's key, and what the control plane has certified about it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use muster_proto::{tls, v1::Certificate};
use rcgen::{CertificateParams, DnType, KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use tracing::warn;

use crate::{files, tpm};

const KEY: &str = "key.pem";
const NAME: &str = "name";
const CA_BUNDLE: &str = "ca.pem";
const CERTIFICATE: &str = "certificate.pem";

/// The part of a certificate's life after which it is renewed.
const RENEW_AFTER: f64 = 0.7;

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("cannot use {}: {cause:#}", .path.display())]
    File { path: PathBuf, cause: anyhow::Error },
    #[error("{} holds no key: remove it, and start the agent with a new token", .0.display())]
    DamagedKey(PathBuf),
    #[error("cannot make or use the node's key: {0}")]
    Key(#[from] rcgen::Error),
}

pub struct Identity {
    key: KeyPair,
    ca_bundle: Option<String>,
    certified: Option<Certified>,
    /// `None` keeps it all in memory.
    dir: Option<PathBuf>,
    /// The device of the machine's TPM, if it has one.
    pub(super) tpm: Option<PathBuf>,
}

pub(super) struct Certified {
    pub name: String,
    /// By the control plane's clock.
    pub renew_at: SystemTime,
    pem: String,
}

impl Certified {
    /// Life counts from `received` if that is known, since certificates are dated back.
    fn read(name: String, pem: String, received: Option<SystemTime>) -> Option<Self> {
        let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
        let validity = block.parse_x509().ok()?.validity().clone();
        let [start, end] = [validity.not_before, validity.not_after]
            .map(|time| SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().max(0) as _));
        let start = received.unwrap_or(start);
        let life = end.duration_since(start).unwrap_or_default();
        Some(Self { name, renew_at: start + life.mul_f64(RENEW_AFTER), pem })
    }
}

impl Identity {
    pub fn in_memory() -> Result<Self, IdentityError> {
        Ok(Self { key: new_key()?, ca_bundle: None, certified: None, dir: None, tpm: None })
    }

    /// A new key is on disk before it is first used, so that a crash cannot strand an enrolment.
    pub fn load_or_create(dir: PathBuf) -> Result<Self, IdentityError> {
        let path = dir.join(KEY);
        let key = match fs::read(&path) {
            Ok(pem) => KeyPair::from_pem(&String::from_utf8_lossy(&pem))
                .map_err(|_| IdentityError::DamagedKey(path))?,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let key = new_key()?;
                save(&dir, &[(KEY, &key.serialize_pem())])
                    .map_err(|cause| IdentityError::File { path, cause })?;
                key
            }
            Err(cause) => return Err(IdentityError::File { path, cause: cause.into() }),
        };
        // Whatever of the rest is missing or damaged, enrolling again replaces.
        let read = |file| fs::read_to_string(dir.join(file)).ok();
        let ca_bundle = read(CA_BUNDLE);
        let certified = read(NAME)
            .zip(read(CERTIFICATE))
            .filter(|_| ca_bundle.is_some())
            .and_then(|(name, pem)| Certified::read(name.trim().to_owned(), pem, None));
        Ok(Self { key, ca_bundle, certified, dir: Some(dir), tpm: None })
    }

    /// Its enrolments show the TPM of the machine under `root`, if there is one.
    pub fn with_tpm_of(self, root: &Path) -> Self {
        Self { tpm: Some(root.join(tpm::DEVICE)).filter(|device| device.exists()), ..self }
    }

    pub(super) fn key_digest(&self) -> String {
        muster_proto::digest(&self.key.subject_public_key_info())
    }

    pub(super) fn certified(&self) -> Option<&Certified> {
        self.certified.as_ref()
    }

    pub(super) fn trust(&self) -> Option<tls::Trust> {
        self.ca_bundle.clone().map(tls::Trust::Bundle)
    }

    pub(super) fn for_tls(&self) -> Option<tls::Identity> {
        let certificate_pem = self.certified.as_ref()?.pem.clone();
        Some(tls::Identity { certificate_pem, key_pem: self.key.serialize_pem() })
    }

    /// With the binding, it proves that this very connection holds the key.
    pub(super) fn signing_request(
        &self,
        binding: &tls::ChannelBinding,
    ) -> Result<Vec<u8>, IdentityError> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, hex::encode(binding));
        Ok(params.serialize_request(&self.key)?.der().to_vec())
    }

    /// A full disk costs only the saved copy: the key can always get another.
    pub(super) fn certify(
        &mut self,
        name: String,
        Certificate { leaf_pem, ca_bundle_pem }: Certificate,
        now: SystemTime,
    ) -> Result<(), &'static str> {
        let certified = Certified::read(name, leaf_pem, Some(now))
            .ok_or("the control plane sent a certificate that cannot be read")?;
        let files =
            [(CA_BUNDLE, &*ca_bundle_pem), (NAME, &certified.name), (CERTIFICATE, &certified.pem)];
        if let Some(dir) = &self.dir
            && let Err(error) = save(dir, &files)
        {
            warn!("cannot save the certificate: {error:#}");
        }
        self.ca_bundle = Some(ca_bundle_pem);
        self.certified = Some(certified);
        Ok(())
    }
}

/// rcgen's default, P-384, costs the control plane several times as much in each handshake.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// Each file appears whole, with mode 0600.
fn save(dir: &Path, contents: &[(&str, &str)]) -> anyhow::Result<()> {
    files::make_dir(dir, 0o700, None)?;
    for (name, content) in contents {
        files::replace(&dir.join(name), content.as_bytes(), 0o600, None)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Valid for the first ten days of 1970.
    fn certificate(identity: &Identity) -> Certificate {
        let mut params = CertificateParams::default();
        params.not_before = rcgen::date_time_ymd(1970, 1, 1);
        params.not_after = rcgen::date_time_ymd(1970, 1, 11);
        let pem = params.self_signed(&identity.key).unwrap().pem();
        Certificate { leaf_pem: pem.clone(), ca_bundle_pem: pem }
    }

    #[test]
    fn an_identity_is_private_and_survives_a_restart() {
        let state = tempfile::tempdir().unwrap();
        let dir = state.path().join("identity");
        let mut first = Identity::load_or_create(dir.clone()).unwrap();
        first.certify("gpu-1".into(), certificate(&first), SystemTime::UNIX_EPOCH).unwrap();

        let second = Identity::load_or_create(dir.clone()).unwrap();
        assert_eq!(second.key.serialize_pem(), first.key.serialize_pem());
        let certified = second.certified().unwrap();
        assert_eq!(certified.name, "gpu-1");
        assert_eq!(certified.renew_at, SystemTime::UNIX_EPOCH + 7 * DAY);
        for file in fs::read_dir(dir).unwrap() {
            assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
    }

    #[test]
    fn a_damaged_certificate_is_forgotten_but_a_damaged_key_is_never_replaced() {
        let state = tempfile::tempdir().unwrap();
        let load = || Identity::load_or_create(state.path().to_owned());
        let mut identity = load().unwrap();
        identity.certify("gpu-1".into(), certificate(&identity), SystemTime::now()).unwrap();

        fs::write(state.path().join(CERTIFICATE), "").unwrap();
        let identity = load().unwrap();
        assert!(identity.certified().is_none() && identity.trust().is_some());

        fs::write(state.path().join(KEY), "-----BEGIN").unwrap();
        assert!(matches!(load(), Err(IdentityError::DamagedKey(_))));
        assert_eq!(fs::read_to_string(state.path().join(KEY)).unwrap(), "-----BEGIN");
    }
}
