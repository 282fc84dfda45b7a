//! What every subnet that Muster gives addresses on has in common.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Deserializer, de::Error};

/// The crate's own error does not say what it expects.
pub fn with_prefix<'de, D: Deserializer<'de>>(from: D) -> Result<Ipv4Net, D::Error> {
    let text = String::deserialize(from)?;
    text.parse().map_err(|_| {
        D::Error::custom(format!(
            "{text:?} needs four numbers and a prefix length, as in 10.1.0.0/24"
        ))
    })
}

/// Says which key is wrong, and why.
pub fn check(
    subnet: Ipv4Net,
    range: Option<[Ipv4Addr; 2]>,
    gateway: Option<Ipv4Addr>,
) -> Result<(), String> {
    if subnet != subnet.trunc() {
        return Err(format!(
            "subnet: {subnet} is a host's address; did you mean {}?",
            subnet.trunc()
        ));
    }
    if !(8..=30).contains(&subnet.prefix_len()) {
        return Err(format!("subnet: give a prefix from /8 to /30, not {subnet}"));
    }
    check_hosts(subnet, range, gateway)
}

pub fn check_hosts(
    subnet: Ipv4Net,
    range: Option<[Ipv4Addr; 2]>,
    gateway: Option<Ipv4Addr>,
) -> Result<(), String> {
    if let Some(outside) = range.into_iter().flatten().find(|end| !holds(subnet, *end)) {
        return Err(format!("range: {outside} is not a host of {subnet}"));
    }
    if let Some([first, last]) = range.filter(|[first, last]| first > last) {
        return Err(format!("range: {first} is above {last}; give the lower address first"));
    }
    match gateway.filter(|gateway| !holds(subnet, *gateway)) {
        Some(gateway) => Err(format!("gateway: {gateway} is not a host of {subnet}")),
        None => Ok(()),
    }
}

/// The addresses of the range, or else of the whole subnet, lowest first.
pub fn hosts(subnet: Ipv4Net, range: Option<[Ipv4Addr; 2]>) -> impl Iterator<Item = Ipv4Addr> {
    let [first, last] = range.unwrap_or([subnet.network(), subnet.broadcast()]);
    (first..=last).filter(move |address| holds(subnet, *address))
}

pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

pub fn holds(subnet: Ipv4Net, address: Ipv4Addr) -> bool {
    subnet.network() < address && address < subnet.broadcast()
}
