//! Checks what machines boot from, where there is a provisioning network.

use std::{
    cmp::Reverse,
    fs, io,
    net::{IpAddr, Ipv4Addr, UdpSocket},
};

use anyhow::{Context, Result, ensure};
use muster_model::{
    boot::{BootSubnet, Provisioning},
    resources::Resource,
};
use nix::ifaddrs::getifaddrs;

use super::{Finding, Settings, Verdict, ok, problem, warning};
use crate::{
    drivers::{
        images::{Image, Part, Store},
        loaders::{self, Loaders},
    },
    state::Tables,
};

const CHECK: &str = "boot files";

pub fn examine(settings: &Settings, tables: &Tables) -> Vec<Finding> {
    let state_dir = &settings.state_dir;
    let network = tables.resources.values().find_map(|resource| match resource {
        Resource::Network(network) => network.provisioning.as_ref(),
        _ => None,
    });
    let Some(network) = network else { return Vec::new() };
    let loaders = Loaders::find(state_dir, network);
    let mut findings = vec![ipxe(&loaders, network), secure_boot(&loaders)];
    findings.extend(images(&Store::in_state_dir(state_dir), network));
    match missing_address(network) {
        // A standby may get the address only when it takes over.
        Some(finding) if settings.store.database.is_some() => {
            findings.push(Finding { verdict: Verdict::Warning, ..finding })
        }
        Some(finding) => findings.push(finding),
        None => findings.extend(routes(network)),
    }
    findings
}

fn ipxe(loaders: &Loaders, network: &Provisioning) -> Finding {
    match loaders.check_ipxe() {
        Ok(()) => ok(CHECK, format!("iPXE is in {}", network.ipxe_folder)),
        Err(why) => problem(CHECK, why.to_string(), "apt-get install ipxe, or correct ipxe_folder"),
    }
}

fn secure_boot(loaders: &Loaders) -> Finding {
    match loaders.signed() {
        Ok(signed) => ok(CHECK, format!("Debian's signed shim and GRUB {}", signed.grub_version)),
        Err(why) => {
            let found = format!("no machine boots with Secure Boot on: {why:#}");
            warning(CHECK, found, loaders.how_to_get_signed())
        }
    }
}

fn images(store: &Store, network: &Provisioning) -> Vec<Finding> {
    let missing = store.get(&network.image).err().map(|why| {
        problem(CHECK, why.to_string(), "`muster image build` it, or correct the Network's image")
    });
    let stored = store.list().unwrap_or_default().into_iter().map(|stored| {
        let image = &stored.image;
        match whole_kernel(store, &stored) {
            Ok(kernel) if loaders::is_debians(&kernel) => {
                ok(CHECK, format!("{image} is whole, and Debian signed its kernel"))
            }
            Ok(_) => warning(
                CHECK,
                format!("Debian did not sign the kernel of {image}"),
                "turn Secure Boot off on its machines, or enrol the signer's key in them",
            ),
            Err(why) => {
                problem(CHECK, format!("{image} is damaged: {why:#}"), "build a new version of it")
            }
        }
    });
    missing.into_iter().chain(stored).collect()
}

/// The kernel, if all files of the image are there in full.
fn whole_kernel(store: &Store, Image { image, size_bytes, .. }: &Image) -> Result<Vec<u8>> {
    let mut size = 0;
    for path in Part::ALL.map(|part| store.path(image, part)) {
        size += fs::metadata(&path).with_context(|| format!("no {}", path.display()))?.len();
    }
    ensure!(size == *size_bytes, "its files have {size} bytes, not {size_bytes}");
    Ok(fs::read(store.path(image, Part::Kernel))?)
}

fn missing_address(Provisioning { interface, address, .. }: &Provisioning) -> Option<Finding> {
    let mut own = getifaddrs().ok()?.filter(|found| found.interface_name == *interface);
    let has_it = own.any(|found| {
        found.address.and_then(|own| Some(own.as_sockaddr_in()?.ip())) == Some(address.addr())
    });
    let found = format!("this host has no interface {interface} with the address {address}");
    let mend = format!("ip address add {address} dev {interface}, or correct the Network");
    (!has_it).then(|| problem("provisioning network", found, mend))
}

fn routes(network: &Provisioning) -> impl Iterator<Item = Finding> {
    const CHECK: &str = "relayed subnets";
    let Provisioning { interface, address, .. } = network;
    network.relayed.iter().map(move |&BootSubnet { subnet, .. }| {
        let mend = format!("ip route replace {subnet} via ROUTER dev {interface}");
        for host in [subnet.hosts().next(), subnet.hosts().next_back()].into_iter().flatten() {
            let found = match source_for(host) {
                Err(why) => return problem(CHECK, format!("no route to {subnet}: {why}"), mend),
                Ok(source) if source != address.addr() => {
                    format!("{subnet} is reached from {source}, not {}", address.addr())
                }
                Ok(_) if is_on_link(host) => format!("the route to {subnet} names no router"),
                Ok(_) => continue,
            };
            return warning(CHECK, found, mend);
        }
        ok(CHECK, format!("{subnet} is routed through {interface}"))
    })
}

/// Connecting a UDP socket looks up the route, and sends nothing.
fn source_for(host: Ipv4Addr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.connect((host, 67))?;
    Ok(socket.local_addr()?.ip())
}

fn is_on_link(host: Ipv4Addr) -> bool {
    let routes = procfs::net::route().unwrap_or_default().into_iter();
    let matching = routes.filter(|route| host & route.mask == route.destination);
    let best = matching.max_by_key(|route| (route.mask, Reverse(route.metrics)));
    best.is_some_and(|route| route.gateway.is_unspecified())
}
