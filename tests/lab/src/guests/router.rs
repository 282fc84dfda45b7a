//! A rack's router: it joins a bridge of its own to the server's, and relays DHCP.

use std::{net::Ipv4Addr, path::Path, process::Command};

use anyhow::Result;

use super::ip;
use crate::control::Process;

const DNSMASQ: &str =
    "dnsmasq --no-daemon --conf-file=/dev/null --port=0 --bind-interfaces --leasefile-ro --no-ping";

/// Stops routing when dropped.
pub struct Router {
    /// The rack's switch, on which the server has no address.
    pub bridge: String,
    _process: Process,
}

impl Router {
    /// With the server at A.B.0.1/24 on `uplink`, rack N (1 to 4) is A.B.N.0/24, behind A.B.N.1.
    /// `leases` is a range that the router itself gives out, as the site's DHCP server.
    pub fn start(
        folder: &Path,
        (uplink, server): (&str, Ipv4Addr),
        rack: u8,
        leases: Option<&str>,
    ) -> Result<Self> {
        let [a, b, ..] = server.octets();
        let (inside, outside) = (format!("{a}.{b}.{rack}.1"), format!("{a}.{b}.0.{}", 255 - rack));
        let bridge = format!("rack{rack}");
        // One dnsmasq either relays or serves.
        let own_server = leases.map_or(String::new(), |range| {
            format!("{DNSMASQ} --interface=down0 --except-interface=lo --dhcp-range={range} &")
        });
        let script = format!(
            "echo unplugged
            until ip link show down0 >/dev/null 2>&1; do sleep 0.05; done
            ip address add {outside}/24 dev up0; ip link set dev up0 up
            ip address add {inside}/24 dev down0; ip link set dev down0 up
            for other in 1 2 3 4; do
                [ $other = {rack} ] || ip route add {a}.{b}.$other.0/24 via {a}.{b}.0.$((255 - other))
            done
            echo 1 >/proc/sys/net/ipv4/ip_forward
            {own_server}
            exec {DNSMASQ} --dhcp-relay={inside},{server}"
        );
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--pid", "--fork", "--kill-child", "sh", "-ec", &script]);
        let process = Process::spawn(&mut unshare, folder.join(format!("{bridge}.log")));
        process.wait_for_log("unplugged");

        ip(&format!("link add {bridge} type bridge forward_delay 0"))?;
        ip(&format!("link set {bridge} arp off up"))?;
        let pid = process.child.id();
        for (port, switch) in [("up0", uplink), ("down0", &bridge)] {
            ip(&format!("link add {bridge}-{port} type veth peer name {port} netns {pid}"))?;
            ip(&format!("link set {bridge}-{port} master {switch} up"))?;
        }
        process.wait_for_log("DHCP relay from");
        ip(&format!("route add {a}.{b}.{rack}.0/24 via {outside}"))?;
        Ok(Self { bridge, _process: process })
    }
}
