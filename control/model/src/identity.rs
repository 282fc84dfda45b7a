//! How a node has proved that it is the machine that it claims to be.

use strum::Display;

use crate::{machine::Fingerprint, units::Timestamp};

/// Why a node's key, or its TPM, was believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
pub enum Proof {
    #[strum(to_string = "its TPM")]
    Tpm,
    #[strum(to_string = "a boot that Muster ordered")]
    OrderedBoot,
    #[strum(to_string = "an admin's approval")]
    ApprovedBoot,
    #[strum(to_string = "its MAC, address and serial numbers alone")]
    Identifiers,
    #[strum(to_string = "a join token")]
    Token,
    /// It was a node already.
    #[strum(to_string = "the key that it had")]
    NodeKey,
}

/// An endorsement key that a machine has shown to hold.
#[derive(Debug, Clone, PartialEq)]
pub struct Tpm {
    /// The SHA-256 of the public key in DER.
    pub key: Fingerprint,
    /// The CA, of those that the site gave, that has certified it.
    pub maker: Option<String>,
}

/// The TPM that a node must show.
#[derive(Debug, Clone, PartialEq)]
pub struct Pin {
    pub tpm: Tpm,
    pub at: Timestamp,
    /// [`Proof::Tpm`] for a key that was declared.
    pub by: Proof,
}
