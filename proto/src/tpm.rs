//! What agent and control plane must agree on for a TPM's credential activation.
//!
//! A TPM opens a challenge only beside the object whose name it was made for. That object holds the
//! digest of the node's key, so an agent cannot be made to answer for anyone else's key.

use aws_lc_rs::digest::{SHA256, digest};
use tpm2_protocol::{
    TpmMarshal, TpmResult, TpmWriter,
    data::{
        TpmAlgId, TpmaObject, TpmsKeyedhashParms, TpmtKeyedhashScheme, TpmtPublic, TpmtSensitive,
        TpmuKeyedhashScheme, TpmuPublicId, TpmuPublicParms, TpmuSensitiveComposite,
    },
};

/// Of an RSA-2048 endorsement key.
pub const MODULUS_BYTES: usize = 256;
/// An endorsement key's certificate is about a quarter of this.
pub const MAX_CERTIFICATE_BYTES: usize = 4096;

/// A data object with nothing secret in it.
pub struct KeyBinding {
    pub public: TpmtPublic,
    pub sensitive: TpmtSensitive,
}

impl KeyBinding {
    /// `node_key` is the [`crate::digest`] of a public key.
    pub fn of(node_key: &str) -> TpmResult<Self> {
        let seed = [0; 32];
        let unique = digest(&SHA256, &[&seed, node_key.as_bytes()].concat());
        let scheme =
            TpmtKeyedhashScheme { scheme: TpmAlgId::Null, details: TpmuKeyedhashScheme::Null };
        let public = TpmtPublic {
            object_type: TpmAlgId::KeyedHash,
            name_alg: TpmAlgId::Sha256,
            object_attributes: TpmaObject::USER_WITH_AUTH | TpmaObject::NO_DA,
            auth_policy: Default::default(),
            parameters: TpmuPublicParms::KeyedHash(TpmsKeyedhashParms { scheme }),
            unique: TpmuPublicId::KeyedHash(unique.as_ref().try_into()?),
        };
        let sensitive = TpmtSensitive {
            sensitive_type: TpmAlgId::KeyedHash,
            auth_value: Default::default(),
            seed_value: seed[..].try_into()?,
            sensitive: TpmuSensitiveComposite::Bits(node_key.as_bytes().try_into()?),
        };
        Ok(Self { public, sensitive })
    }

    /// As a TPM names it: its hash algorithm, and the hash of its public part.
    pub fn name(&self) -> TpmResult<Vec<u8>> {
        let mut buffer = [0; 128];
        let mut writer = TpmWriter::new(&mut buffer);
        self.public.marshal(&mut writer)?;
        let algorithm = (TpmAlgId::Sha256 as u16).to_be_bytes();
        Ok([&algorithm, digest(&SHA256, writer.as_bytes()).as_ref()].concat())
    }
}
