//! One row of a vendor's sheet as a `Machine`.

use std::{collections::BTreeMap, fmt::Display, net::Ipv4Addr, str::FromStr};

use muster_model::{
    machine::{Bmc, BmcAddress, Mac, Machine, Protocol},
    names::{FileName, NodeName},
};

use super::{
    columns::{Column, Heading, advice},
    sheet::Entry,
};
use crate::drivers::bmc::Password;

const MAX_CELL_CHARS: usize = 1024;

pub struct Row<'a> {
    pub number: u64,
    pub headings: &'a [Heading],
    pub cells: &'a csv::StringRecord,
}

/// The secret that an imported machine's password is stored under.
fn password_secret(machine: &NodeName) -> FileName {
    format!("bmc-{machine}").parse().expect("a node name is fit for a file name")
}

impl Row<'_> {
    pub fn entry(&self, default_protocol: &dyn Fn(&str) -> Protocol) -> Result<Entry, String> {
        self.check_shape()?;
        let name: NodeName = self.required(Column::Name, "a name", str::parse)?;
        let mut macs = Vec::new();
        for (heading, text) in self.cells_of(Column::Mac) {
            macs.extend(parse_macs(text).map_err(|error| self.problem(heading, error))?);
        }
        let bmc = self.bmc(&name, default_protocol(&name))?;
        if macs.is_empty() {
            return Err(self.missing(Column::Mac, "a MAC"));
        }
        let password = match bmc {
            Some(_) => Some(self.required(Column::Password, "a password", String::from_str)?),
            None => None,
        };
        let machine = Machine {
            name,
            macs,
            address: self.optional(Column::Address, parse_address)?,
            rack: self.optional(Column::Rack, str::parse)?,
            labels: self.optional(Column::Labels, parse_labels)?.unwrap_or_default(),
            bmc,
            console: self.optional(Column::Console, str::parse)?,
            tpm_key: self.optional(Column::TpmKey, str::parse)?,
        };
        Ok(Entry { machine, password: password.map(Password::new) })
    }

    fn bmc(&self, name: &NodeName, default_protocol: Protocol) -> Result<Option<Bmc>, String> {
        let Some((scheme, address)) = self.optional(Column::BmcAddress, parse_bmc_address)? else {
            return match self.cells_of(Column::Password).next() {
                Some(_) => Err(self.missing(Column::BmcAddress, "a BMC address for its password")),
                None => Ok(None),
            };
        };
        let protocol = self.optional(Column::Protocol, str::parse)?.or(scheme);
        let user = self.required(Column::User, "a BMC user", String::from_str)?;
        Ok(Some(Bmc {
            certificate_sha256: self.optional(Column::Certificate, str::parse)?,
            system: self.optional(Column::System, str::parse)?,
            cipher_suite: self.optional(Column::CipherSuite, str::parse)?,
            boot_mode: self.optional(Column::BootMode, str::parse)?,
            ..Bmc::new(protocol.unwrap_or(default_protocol), address, &user, password_secret(name))
        }))
    }

    /// Comes first and quotes no cell, since a row that has slipped has its password anywhere.
    fn check_shape(&self) -> Result<(), String> {
        let (number, expected) = (self.number, self.headings.len());
        if self.cells.iter().skip(expected).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "row {number}: has {} cells under {expected} headings; put quotes around a cell \
                 that holds the separator",
                self.cells.len()
            ));
        }
        for (heading, cell) in self.headings.iter().zip(self.cells) {
            let Some(column) = heading.column else { continue };
            let may_break = matches!(column, Column::Mac | Column::Labels);
            if cell.chars().count() > MAX_CELL_CHARS {
                let problem = format!("is longer than {MAX_CELL_CHARS} characters");
                return Err(self.problem(heading, problem));
            }
            if cell.chars().any(|c| c.is_control() && !(may_break && c == '\n')) {
                return Err(self.problem(heading, "holds a line break or a control character"));
            }
        }
        Ok(())
    }

    /// The cells of a column that say something.
    fn cells_of(&self, column: Column) -> impl Iterator<Item = (&Heading, &str)> {
        let is_literal = matches!(column, Column::Name | Column::User | Column::Password);
        let is_blank = move |cell: &str| {
            cell.is_empty() || !is_literal && ["-", "n/a"].contains(&cell.to_lowercase().as_str())
        };
        (self.headings.iter().zip(self.cells))
            .filter(move |(heading, cell)| heading.column == Some(column) && !is_blank(cell))
            .map(|(heading, cell)| (heading, without_text_formula(cell)))
    }

    fn optional<T, E: Display>(
        &self,
        column: Column,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, String> {
        let parse = |(heading, text)| parse(text).map_err(|error| self.problem(heading, error));
        self.cells_of(column).next().map(parse).transpose()
    }

    fn required<T, E: Display>(
        &self,
        column: Column,
        what: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, String> {
        self.optional(column, parse)?.ok_or_else(|| self.missing(column, what))
    }

    fn missing(&self, column: Column, what: &str) -> String {
        match self.headings.iter().find(|heading| heading.column == Some(column)) {
            Some(heading) => self.problem(heading, format!("is empty; the machine needs {what}")),
            None => format!("a machine needs {what}: {}", advice(column, self.headings)),
        }
    }

    fn problem(&self, heading: &Heading, problem: impl Display) -> String {
        format!("row {}, column {:?}: {problem}", self.number, heading.text)
    }
}

/// Exporters write `="0025"` so that a spreadsheet keeps the zeros.
fn without_text_formula(cell: &str) -> &str {
    cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

fn parse_macs(text: &str) -> Result<Vec<Mac>, <Mac as FromStr>::Err> {
    let mut macs = Vec::new();
    for part in text.split([',', ';', '|', '/', '\n']).filter(|part| !part.trim().is_empty()) {
        let part = part.trim().trim_start_matches('\'');
        // Spaces may part the bytes of one address, or whole addresses.
        let each_word =
            || part.split_whitespace().map(Mac::from_str).collect::<Result<Vec<_>, _>>();
        match part.parse() {
            Ok(mac) => macs.push(mac),
            Err(error) => macs.extend(each_word().map_err(|_| error)?),
        }
    }
    Ok(macs)
}

fn parse_address(text: &str) -> Result<Ipv4Addr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IPv4 address, such as 10.0.7.62"))
}

/// Takes `https://10.1.0.17/` as copied from a browser, and `ipmi://10.1.0.17`.
fn parse_bmc_address(
    text: &str,
) -> Result<(Option<Protocol>, BmcAddress), <BmcAddress as FromStr>::Err> {
    match text.split_once("://") {
        Some((scheme, rest)) => Ok((Some(scheme.parse()?), rest.trim_end_matches('/').parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

fn parse_labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut labels = BTreeMap::new();
    for part in text.split([',', ';', '|', '\n']).filter(|part| !part.trim().is_empty()) {
        let are_several = part.matches('=').count() > 1;
        let pairs = if are_several { part.split_whitespace().collect() } else { vec![part] };
        for pair in pairs {
            let sides = pair.split_once('=').or(pair.split_once(':'));
            let sides = sides.map(|(key, value)| (key.trim(), value.trim()));
            let Some((key, value)) = sides.filter(|(key, _)| !key.is_empty()) else {
                return Err(format!("{:?} is not a label: write key=value", pair.trim()));
            };
            if labels.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(format!("the label {key:?} is given twice"));
            }
        }
    }
    Ok(labels)
}
