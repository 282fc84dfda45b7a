//! The machine's TPM 2.0, as far as it proves its endorsement key. Nothing in it is changed.

use std::{
    fs::File,
    io::{BufReader, Read, Write},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::{
    tpm::{KeyBinding, MAX_CERTIFICATE_BYTES, MODULUS_BYTES},
    v1::TpmChallenge,
};
use tpm2_protocol::{
    TpmWriter,
    basic::TpmHandle,
    data::*,
    frame::{self, TpmFrame, TpmResponse, TpmUnmarshalBody, tpm_marshal_command},
};

/// The kernel's resource manager, which only a TPM 2.0 has. It frees what a process leaves behind.
pub const DEVICE: &str = "dev/tpmrm0";

const FRAME_BYTES: usize = 4096;
const HEADER_BYTES: usize = 10;
/// Where makers put the certificate of the RSA-2048 key.
const CERTIFICATE_INDEX: TpmHandle = TpmHandle::new(0x01c0_0002);
/// Every TPM reads this much of its memory at once.
const READ_BYTES: u16 = 512;
/// The digest of a policy that asks for the endorsement hierarchy's password.
const ENDORSEMENT_POLICY: &str = "837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa";
const BUSY_TRIES: usize = 50;
const BUSY_PAUSE: Duration = Duration::from_millis(100);

pub struct Tpm {
    device: Device,
    key: TpmHandle,
    pub modulus: Vec<u8>,
    /// DER. Empty if the maker stored none.
    pub certificate: Vec<u8>,
}

impl Tpm {
    /// The TPM derives the same key each time. That can take it several seconds.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let mut device = Device(BufReader::with_capacity(FRAME_BYTES, file));
        let certificate = device.certificate().unwrap_or_default();
        let create = frame::TpmCreatePrimaryCommand {
            handles: [handle(TpmRh::Endorsement)],
            in_sensitive: Default::default(),
            in_public: Tpm2bPublic { inner: endorsement_template()? },
            outside_info: Default::default(),
            creation_pcr: Default::default(),
        };
        let created: frame::TpmCreatePrimaryResponse = (device.call(&create, &[password()]))
            .context("it gives no endorsement key: has that hierarchy a password?")?;
        let TpmuPublicId::Rsa(modulus) = created.out_public.inner.unique else {
            bail!("its endorsement key is not RSA");
        };
        Ok(Self { device, key: created.handles[0], modulus: modulus.to_vec(), certificate })
    }

    /// What the challenge holds, if it was made for this TPM and for `node_key`.
    pub fn answer(&mut self, node_key: &str, challenge: &TpmChallenge) -> Result<Vec<u8>> {
        let (credential_blob, secret) =
            (challenge.credential_blob[..].try_into()?, challenge.secret[..].try_into()?);
        let KeyBinding { public, sensitive } = KeyBinding::of(node_key)?;
        let load = frame::TpmLoadExternalCommand {
            handles: [],
            in_private: Tpm2bSensitive { inner: sensitive },
            in_public: Tpm2bPublic { inner: public },
            hierarchy: TpmRh::Null,
        };
        let [binding] = self.device.call::<frame::TpmLoadExternalResponse>(&load, &[])?.handles;
        let activate = frame::TpmActivateCredentialCommand {
            handles: [binding, self.key],
            credential_blob,
            secret,
        };
        let opened = self.device.call_with_endorsement(&activate);
        self.device.flush(binding);
        Ok(opened?.cert_info.to_vec())
    }
}

impl Drop for Tpm {
    fn drop(&mut self) {
        self.device.flush(self.key);
    }
}

/// Template L-1 of the TCG's EK Credential Profile, which makers certify.
fn endorsement_template() -> Result<TpmtPublic> {
    let symmetric = TpmtSymDef {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(128.into()),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    };
    Ok(TpmtPublic {
        object_type: TpmAlgId::Rsa,
        name_alg: TpmAlgId::Sha256,
        object_attributes: TpmaObject::FIXED_TPM
            | TpmaObject::FIXED_PARENT
            | TpmaObject::SENSITIVE_DATA_ORIGIN
            | TpmaObject::ADMIN_WITH_POLICY
            | TpmaObject::RESTRICTED
            | TpmaObject::DECRYPT,
        auth_policy: hex::decode(ENDORSEMENT_POLICY)?[..].try_into()?,
        parameters: TpmuPublicParms::Rsa(TpmsRsaParms {
            symmetric,
            scheme: TpmtRsaScheme { scheme: TpmAlgId::Null, details: TpmuAsymScheme::Null },
            key_bits: 2048.into(),
            exponent: 0.into(),
        }),
        unique: TpmuPublicId::Rsa([0; MODULUS_BYTES][..].try_into()?),
    })
}

fn handle(permanent: TpmRh) -> TpmHandle {
    TpmHandle::new(permanent as u32)
}

/// An empty one.
fn password() -> TpmsAuthCommand {
    TpmsAuthCommand { session_handle: handle(TpmRh::Pw), ..Default::default() }
}

/// Buffered, since older kernels drop what the first read of a response leaves.
struct Device(BufReader<File>);

impl Device {
    fn certificate(&mut self) -> Result<Vec<u8>> {
        let about = frame::TpmNvReadPublicCommand { handles: [CERTIFICATE_INDEX] };
        let about: frame::TpmNvReadPublicResponse = self.call(&about, &[])?;
        let size = about.nv_public.inner.data_size.value().min(MAX_CERTIFICATE_BYTES as u16);
        let mut der = Vec::new();
        for offset in (0..size).step_by(READ_BYTES.into()) {
            let read = frame::TpmNvReadCommand {
                handles: [CERTIFICATE_INDEX; 2],
                size: READ_BYTES.min(size - offset).into(),
                offset: offset.into(),
            };
            der.extend(&*self.call::<frame::TpmNvReadResponse>(&read, &[password()])?.data);
        }
        Ok(der)
    }

    /// Only a session that has met the endorsement key's policy may use that key.
    fn call_with_endorsement(
        &mut self,
        activate: &frame::TpmActivateCredentialCommand,
    ) -> Result<frame::TpmActivateCredentialResponse> {
        let start = frame::TpmStartAuthSessionCommand {
            handles: [handle(TpmRh::Null); 2],
            nonce_caller: [0; 32][..].try_into()?,
            encrypted_salt: Default::default(),
            session_type: TpmSe::Policy,
            symmetric: TpmtSymDef { algorithm: TpmAlgId::Null, ..Default::default() },
            auth_hash: TpmAlgId::Sha256,
        };
        let [session] = self.call::<frame::TpmStartAuthSessionResponse>(&start, &[])?.handles;
        let meet = frame::TpmPolicySecretCommand {
            handles: [handle(TpmRh::Endorsement), session],
            nonce_tpm: Default::default(),
            cp_hash_a: Default::default(),
            policy_ref: Default::default(),
            expiration: 0.into(),
        };
        let policy = TpmsAuthCommand {
            session_handle: session,
            session_attributes: TpmaSession::CONTINUE_SESSION,
            ..Default::default()
        };
        let opened = (self.call::<frame::TpmPolicySecretResponse>(&meet, &[password()]))
            .and_then(|_| self.call(activate, &[password(), policy]));
        self.flush(session);
        opened
    }

    fn flush(&mut self, flush_handle: TpmHandle) {
        let flush = frame::TpmFlushContextCommand { handles: [], flush_handle };
        self.call::<frame::TpmFlushContextResponse>(&flush, &[]).ok();
    }

    fn call<R: TpmUnmarshalBody>(
        &mut self,
        command: &impl TpmFrame,
        sessions: &[TpmsAuthCommand],
    ) -> Result<R> {
        let mut request = [0; FRAME_BYTES];
        let mut writer = TpmWriter::new(&mut request);
        let tag = if sessions.is_empty() { TpmSt::NoSessions } else { TpmSt::Sessions };
        tpm_marshal_command(command, tag, sessions, &mut writer)?;
        for _ in 0..BUSY_TRIES {
            let bytes = self.exchange(writer.as_bytes())?;
            let response = TpmResponse::cast(&bytes)?;
            match response.rc()? {
                TpmRc::Fmt0(TpmRcBase::Success) => return Ok(response.unmarshal()?),
                TpmRc::Warn(TpmRcBase::Retry | TpmRcBase::Yielded | TpmRcBase::Testing) => {
                    thread::sleep(BUSY_PAUSE)
                }
                code => bail!("{} gave {code}", R::CC),
            }
        }
        bail!("it stays too busy for {}", R::CC)
    }

    fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        self.0.get_mut().write_all(request)?;
        let mut response = vec![0; HEADER_BYTES];
        self.0.read_exact(&mut response)?;
        let size = u32::from_be_bytes(response[2..6].try_into()?) as usize;
        ensure!((HEADER_BYTES..=FRAME_BYTES).contains(&size), "it answers with {size} bytes");
        response.resize(size, 0);
        self.0.read_exact(&mut response[HEADER_BYTES..])?;
        Ok(response)
    }
}
