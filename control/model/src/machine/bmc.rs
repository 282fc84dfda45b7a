//! How to reach a machine's baseboard management controller.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InvalidValue, written_as_text};
use crate::names::FileName;

/// How to reach a machine's BMC.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bmc {
    #[serde(default)]
    pub protocol: Protocol,
    pub address: BmcAddress,
    pub user: String,
    /// The name of the stored secret that holds the password.
    pub password_secret: FileName,
    /// Redfish: trust the one certificate that has this SHA-256 fingerprint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_sha256: Option<Fingerprint>,
    /// Redfish: trust certificates for `address` that this CA signed. In PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    /// Redfish: the id under /redfish/v1/Systems, where one BMC manages several machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// IPMI: the cipher suite. Without it, 17 is tried and then 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cipher_suite: Option<u8>,
    /// The firmware mode to ask for with a PXE boot. Without it, UEFI; but over Redfish a Dell or
    /// an HPE server keeps the mode of its BIOS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_mode: Option<BootMode>,
}

impl Bmc {
    /// With every optional setting left out.
    pub fn new(
        protocol: Protocol,
        address: BmcAddress,
        user: &str,
        password_secret: FileName,
    ) -> Self {
        Self {
            protocol,
            address,
            user: user.to_owned(),
            password_secret,
            certificate_sha256: None,
            ca_certificate: None,
            system: None,
            cipher_suite: None,
            boot_mode: None,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Redfish,
    Ipmi,
}

impl FromStr for Protocol {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.to_ascii_lowercase().as_str() {
            "redfish" | "https" => Ok(Self::Redfish),
            "ipmi" | "lanplus" => Ok(Self::Ipmi),
            _ => Err(InvalidValue::new(text, "a BMC protocol", "use redfish (HTTPS) or ipmi")),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Redfish => "redfish",
            Self::Ipmi => "ipmi",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BootMode {
    Uefi,
    Bios,
}

impl FromStr for BootMode {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.to_ascii_lowercase().as_str() {
            "uefi" | "efi" => Ok(Self::Uefi),
            "bios" | "legacy" => Ok(Self::Bios),
            _ => Err(InvalidValue::new(text, "a boot mode", "use uefi or bios")),
        }
    }
}

/// An IP address or host name, with a port if that is not the protocol's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BmcAddress {
    host: String,
    port: Option<NonZeroU16>,
}

written_as_text!(BmcAddress, "10.1.0.17");

impl BmcAddress {
    /// An IPv6 address comes without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> Option<NonZeroU16> {
        self.port
    }
}

/// The last label starts with a letter, so that a mistyped IPv4 address does not pass for a name.
pub(crate) fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        label.starts_with(|c: char| c.is_ascii_alphanumeric())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let last = text.rsplit('.').next().unwrap_or_default();
    text.len() <= 253 && text.split('.').all(is_label) && last.starts_with(char::is_alphabetic)
}

impl FromStr for BmcAddress {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = || {
            let advice = "give an IP address or a host name, with :PORT if it needs one";
            InvalidValue::new(text, "a BMC address", advice)
        };
        let is_bare_ipv6 = text.ends_with(']') || text.parse::<Ipv6Addr>().is_ok();
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_bare_ipv6) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| invalid())?)),
            None => (text, None),
        };
        let host = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) if is_host_name(host) => host.to_ascii_lowercase(),
            Err(_) => return Err(invalid()),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for BmcAddress {
    /// As in a URL.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            ipv6 if ipv6.contains(':') => write!(f, "[{ipv6}]")?,
            host => f.write_str(host)?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// The SHA-256 of a certificate or a public key, in lower-case hex.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fingerprint(String);

written_as_text!(Fingerprint, "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08");

impl FromStr for Fingerprint {
    type Err = InvalidValue;

    /// Also takes the colons and capitals that browsers and openssl show.
    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let digits = text.to_ascii_lowercase().replace([':', ' '], "");
        if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self(digits));
        }
        Err(InvalidValue::new(text, "a SHA-256 fingerprint", "give 64 hex digits"))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_and_nothing_more() {
        for (text, shown) in [
            ("10.1.0.17", "10.1.0.17"),
            ("10.1.0.17:8443", "10.1.0.17:8443"),
            ("BMC-n1.Example.org", "bmc-n1.example.org"),
            ("fd00:0::17", "[fd00::17]"),
            ("[fd00::17]:623", "[fd00::17]:623"),
        ] {
            assert_eq!(text.parse::<BmcAddress>().unwrap().to_string(), shown);
        }
        for text in ["10.0.7.62.73", "10.0.7", "10.0.7.300", "-oX", "a/b", "u@h", "h:0", "h:", ""] {
            assert!(text.parse::<BmcAddress>().is_err(), "{text}");
        }
    }
}
