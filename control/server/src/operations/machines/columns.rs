//! What the headings of a vendor's sheet mean.

use crate::operations::sheets::word_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Name,
    /// The only one that may come more than once.
    Mac,
    Address,
    Rack,
    Labels,
    BmcAddress,
    User,
    Password,
    Protocol,
    CipherSuite,
    BootMode,
    Certificate,
    System,
    Console,
    TpmKey,
}

/// What vendors call their BMCs.
const BMC_WORDS: [&str; 8] = ["bmc", "ipmi", "idrac", "ilo", "xcc", "cimc", "redfish", "oob"];
const FACTORY_WORDS: [&str; 4] = ["default", "factory", "initial", "unique"];
/// Each comes before any that it begins with.
const PORT_WORDS: [&str; 23] = [
    "adapter",
    "addresses",
    "address",
    "addr",
    "boot",
    "embedded",
    "eno",
    "ethernet",
    "eth",
    "host",
    "integrated",
    "lan",
    "lom",
    "network",
    "nic",
    "node",
    "ocp",
    "onboard",
    "port",
    "primary",
    "pxe",
    "slot",
    "system",
];
const MAX_HEADINGS_SHOWN: usize = 30;
const MAX_HEADING_CHARS_SHOWN: usize = 60;

impl Column {
    /// Letter case, spaces, punctuation and a remark in brackets make no difference.
    pub fn from_heading(heading: &str) -> Option<Self> {
        let word = word_of(heading);
        let of_bmc = BMC_WORDS.iter().find_map(|prefix| word.strip_prefix(prefix));
        Some(match (of_bmc.is_some(), of_bmc.unwrap_or(&word)) {
            (_, "user" | "username" | "login") => Self::User,
            (_, "password" | "pass" | "passwd" | "pwd") => Self::Password,
            (_, "protocol") | (true, "type") => Self::Protocol,
            (_, "ciphersuite" | "cipher") => Self::CipherSuite,
            (_, "bootmode") => Self::BootMode,
            (false, "console" | "serialconsole") => Self::Console,
            (
                false,
                "tpmkey" | "tpmeksha256" | "tpmek" | "ek" | "ekhash" | "ekpubhash"
                | "endorsementkey",
            ) => Self::TpmKey,
            (_, "certificatesha256" | "fingerprint") => Self::Certificate,
            (true, "system") => Self::System,
            (true, "" | "address" | "addr" | "ip" | "ipaddress" | "host" | "url") => {
                Self::BmcAddress
            }
            // Above all the BMC's own MAC, which the machine never boots from.
            (true, _) => return None,
            (_, "name" | "hostname" | "host" | "node" | "nodename" | "machine" | "servername") => {
                Self::Name
            }
            (_, "address" | "ip" | "ipaddress" | "hostip" | "nodeip") => Self::Address,
            (_, "rack" | "rackname" | "rackid" | "cabinet") => Self::Rack,
            (_, "labels" | "label" | "tags") => Self::Labels,
            (_, other) if is_host_mac(other) => Self::Mac,
            _ => return None,
        })
    }

    /// What a heading means in a sheet that has no plainer one for that. A factory's password
    /// gives way to the site's, and a list of all ports to the one that boots.
    pub fn from_factory_heading(heading: &str) -> Option<Self> {
        let word = word_of(heading);
        if is_any_port_mac(&word) {
            return Some(Self::Mac);
        }
        let plain = FACTORY_WORDS.iter().fold(word, |word, extra| word.replace(extra, ""));
        Self::from_heading(&plain).filter(|column| matches!(column, Self::User | Self::Password))
    }

    /// As the docs write it.
    pub fn usual_heading(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Mac => "mac",
            Self::Address => "address",
            Self::Rack => "rack",
            Self::Labels => "labels",
            Self::BmcAddress => "bmc_address",
            Self::User => "user",
            Self::Password => "password",
            Self::Protocol => "protocol",
            Self::CipherSuite => "cipher_suite",
            Self::BootMode => "boot_mode",
            Self::Certificate => "certificate_sha256",
            Self::System => "bmc_system",
            Self::Console => "console",
            Self::TpmKey => "tpm_key",
        }
    }
}

pub struct Heading {
    pub text: String,
    pub column: Option<Column>,
}

impl Heading {
    pub fn read_all<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let read = |text: &str| Self { text: text.into(), column: Column::from_heading(text) };
        let mut headings: Vec<_> = cells.map(read).collect();
        let plain: Vec<_> = headings.iter().filter_map(|heading| heading.column).collect();
        // A factory prints the login before the BMC has an address to use it at.
        let is_wanted = |column: &Column| {
            !plain.contains(column)
                && (*column == Column::Mac || plain.contains(&Column::BmcAddress))
        };
        for heading in headings.iter_mut().filter(|heading| heading.column.is_none()) {
            heading.column = Column::from_factory_heading(&heading.text).filter(is_wanted);
        }
        headings
    }

    pub fn is_ignored(&self) -> bool {
        self.column.is_none() && !self.text.is_empty()
    }
}

/// For a column that the sheet lacks, or calls something else.
pub fn advice(missing: Column, headings: &[Heading]) -> String {
    let usual = missing.usual_heading();
    let ignored: Vec<_> = headings.iter().filter(|heading| heading.is_ignored()).collect();
    if ignored.is_empty() {
        return format!("add the column {usual:?}");
    }
    let quote = |heading: &&Heading| {
        format!("{:?}", heading.text.chars().take(MAX_HEADING_CHARS_SHOWN).collect::<String>())
    };
    let mut shown: Vec<_> = ignored.iter().take(MAX_HEADINGS_SHOWN).map(quote).collect();
    if ignored.len() > MAX_HEADINGS_SHOWN {
        shown.push(format!("and {} more", ignored.len() - MAX_HEADINGS_SHOWN));
    }
    format!("rename its column to {usual:?}, or add one (not understood: {})", shown.join(", "))
}

/// `Embedded NIC1 MAC Address`, `MAC Address Onboard LAN 2` and the like.
fn is_any_port_mac(word: &str) -> bool {
    let word = word.replace(|c: char| c.is_ascii_digit(), "");
    let is_about_a_port = |mut rest: &str| {
        while let Some(shorter) = PORT_WORDS.iter().find_map(|known| rest.strip_prefix(known)) {
            rest = shorter;
        }
        rest.is_empty()
    };
    word.split_once("mac")
        .is_some_and(|(before, after)| is_about_a_port(before) && is_about_a_port(after))
}

/// `MAC`, `MAC address 2`, `NIC1 MAC`, `PXE MAC` and the like.
fn is_host_mac(word: &str) -> bool {
    let word = word.replace(|c: char| c.is_ascii_digit(), "");
    let Some((port, ending)) = word.split_once("mac") else { return false };
    ["", "nic", "eth", "eno", "lan", "lom", "port", "pxe", "boot", "host", "node"].contains(&port)
        && ["", "s", "addr", "address", "addresses"].contains(&ending)
}
