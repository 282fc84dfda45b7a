//! RDMA ports: InfiniBand, and Ethernet ones that do RoCE.

use std::path::Path;

use muster_proto::v1::InfinibandPort;

use super::sysfs;

pub fn probe(root: &Path) -> Vec<InfinibandPort> {
    let directory = root.join("sys/class/infiniband");
    let mut ports = Vec::new();
    for device in sysfs::entries(&directory) {
        let path = directory.join(&device);
        if path.join("device/physfn").exists() {
            continue;
        }
        let node_guid = sysfs::text(path.join("node_guid")).unwrap_or_default();
        for port in sysfs::numbered(path.join("ports"), "") {
            let field = |name| sysfs::text(path.join(format!("ports/{port}/{name}")));
            let (Some(link_layer), Some(state)) = (field("link_layer"), field("state")) else {
                continue;
            };
            let (rate_gbit, rate_name) = parse_rate(&field("rate").unwrap_or_default());
            ports.push(InfinibandPort {
                device: device.clone(),
                port,
                link_layer,
                // `4: ACTIVE`
                state: state.rsplit(' ').next().unwrap_or_default().into(),
                rate_gbit,
                rate_name,
                node_guid: node_guid.clone(),
            });
        }
    }
    ports
}

/// `400 Gb/sec (4X NDR)`
fn parse_rate(rate: &str) -> (u32, String) {
    let gbit = rate.split([' ', '.']).next().and_then(|number| number.parse().ok());
    let name = rate.split(['(', ')']).nth(1);
    (gbit.unwrap_or(0), name.unwrap_or_default().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_may_be_fractional_or_missing() {
        assert_eq!(parse_rate("400 Gb/sec (4X NDR)"), (400, "4X NDR".into()));
        assert_eq!(parse_rate("2.5 Gb/sec (1X SDR)"), (2, "1X SDR".into()));
        assert_eq!(parse_rate(""), (0, String::new()));
    }
}
