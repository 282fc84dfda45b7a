//! The small archive that is made for one boot of one machine. `/init` copies its `node/etc`
//! over the image's `/etc`.

use std::{
    io,
    net::SocketAddrV4,
    time::{SystemTime, UNIX_EPOCH},
};

use muster_model::{boot::ImageRef, machine::Mac};

use super::images::cpio::Archive;

pub fn make(
    mac: Mac,
    image: &ImageRef,
    ticket: &str,
    boot: SocketAddrV4,
    enroll_port: u16,
    is_routed: bool,
) -> io::Result<Vec<u8>> {
    let (server, boot_port) = (boot.ip(), boot.port());
    let firewall = format!(
        "table inet muster {{
  chain output {{
    type filter hook output priority filter; policy accept;
    ip daddr {server} tcp dport {{ {boot_port}, {enroll_port} }} meta skuid != 0 reject with tcp reset
  }}
}}
"
    );
    // The address outlives its lease, so jobs go on while the server is away.
    let mut network = format!(
        "[Match]
PermanentMACAddress={mac}
Type=ether

[Network]
DHCP=ipv4
KeepConfiguration=yes
LinkLocalAddressing=no
IPv6AcceptRA=no

[DHCPv4]
ClientIdentifier=mac
SendHostname=no
UseHostname=no
UseMTU=yes
"
    );
    if is_routed {
        // A tenant network may bring a better default route, which need not lead to the server.
        network += &format!("\n[Route]\nDestination={server}/32\nGateway=_dhcp4\n");
    }
    let environment = format!(
        "SERVER={server}:{enroll_port}\nTICKET_URL=http://{boot}/machines/{mac}/{}/{}/ticket\n",
        image.name(),
        image.version()
    );
    let machine_id = &muster_proto::digest(mac.to_string().as_bytes())[..32];
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();

    let mut archive = Archive::new(Vec::new());
    archive.add("node/issued", 0o644, now.to_string())?;
    archive.add("node/etc/muster/ticket", 0o600, ticket)?;
    archive.add("node/etc/muster/agent.env", 0o644, environment)?;
    archive.add("node/etc/muster/firewall.nft", 0o644, firewall)?;
    archive.add("node/etc/systemd/network/05-provisioning.network", 0o644, network)?;
    archive.add("node/etc/machine-id", 0o444, format!("{machine_id}\n"))?;
    archive.finish()
}
