//! Sizes of memory, and points in time.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Written with its unit, such as `500GiB`, and shown as Slurm's plain number by `.0`.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Mebibytes(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a size: give a number and a unit, such as 500GiB, 512GB or 1.5TiB")]
pub struct InvalidSize(String);

impl FromStr for Mebibytes {
    type Err = InvalidSize;

    fn from_str(text: &str) -> Result<Self, InvalidSize> {
        const MIB: f64 = 1024.0 * 1024.0;
        let invalid = || InvalidSize(text.to_owned());
        let unit_at = text.find(char::is_alphabetic).ok_or_else(invalid)?;
        let number: f64 = text[..unit_at].trim().parse().map_err(|_| invalid())?;
        let mebibytes_per_unit = match text[unit_at..].trim().to_lowercase().as_str() {
            "m" | "mi" | "mib" => 1.0,
            "g" | "gi" | "gib" => 1024.0,
            "t" | "ti" | "tib" => MIB,
            "mb" => 1e6 / MIB,
            "gb" => 1e9 / MIB,
            "tb" => 1e12 / MIB,
            _ => return Err(invalid()),
        };
        let mebibytes = number * mebibytes_per_unit;
        (0.0..1e12).contains(&mebibytes).then_some(Self(mebibytes as u64)).ok_or_else(invalid)
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            whole if whole.is_multiple_of(1024) => write!(f, "{}GiB", whole / 1024),
            odd => write!(f, "{odd}MiB"),
        }
    }
}

impl TryFrom<String> for Mebibytes {
    type Error = InvalidSize;

    fn try_from(text: String) -> Result<Self, InvalidSize> {
        text.parse()
    }
}

impl From<Mebibytes> for String {
    fn from(size: Mebibytes) -> Self {
        size.to_string()
    }
}

impl JsonSchema for Mebibytes {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "examples": ["500GiB", "512GB"] })
    }
}

pub const DAY_MILLIS: u64 = 86_400_000;

/// Milliseconds since 1970.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn plus_seconds(self, seconds: u64) -> Self {
        Self(self.0 + seconds * 1000)
    }
}
