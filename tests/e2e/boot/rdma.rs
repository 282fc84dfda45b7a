//! RDMA between the two guests. Soft-RoCE stands in for the cards: the kernel's verbs are real, and
//! so is the rail's address, which Muster gave to the worker.

use std::process::Stdio;

use muster_lab::control::{assert_says, checked, printed};

use crate::{cluster::Metal, patience::until};

const RAIL: &str = "enp0s4";
const WORKER: &str = "10.30.0.1";
/// Muster gives rails only to compute nodes.
const HEAD: &str = "10.30.0.200";
/// Ten messages each way. The GID is that of the rail's IPv4 address.
const PINGPONG: &str = "ibv_rc_pingpong -n 10 -s 16384 \
    -g $(basename $(grep -ls ffff:0a1e /sys/class/infiniband/rxe0/ports/1/gids/[0-9]))";

pub fn a_job_talks_rdma_over_its_rail(metal: &Metal) {
    let [head, worker] = ["head", "worker"].map(|node| metal.address_of(node));
    let add_device = format!("rdma link add rxe0 type rxe netdev {RAIL}");
    let add_address = format!("ip link set {RAIL} up; ip address add {HEAD}/24 dev {RAIL}");
    checked(&mut metal.as_root(&head, &format!("{add_address}; {add_device}")));
    let rail =
        checked(&mut metal.as_root(&worker, &format!("{add_device} && ip -4 a show {RAIL}")));
    assert_says(rail, &format!("inet {WORKER}/24"));

    let mut server = metal.as_root(&head, PINGPONG);
    let server = server.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    until("the head to listen", || !metal.ssh("ss -Hltn sport = 18515").is_empty());
    let client = metal.ssh(&format!("srun sh -c '{PINGPONG} {HEAD}'"));
    let server = printed("the head's side", &server.wait_with_output().unwrap());
    for (said, peer) in [(client, HEAD), (server, WORKER)] {
        let remote = said.lines().find(|line| line.contains("remote address"));
        assert_says(remote.unwrap_or_default(), &format!("GID ::ffff:{peer}"));
        assert_says(said, "327680 bytes in");
    }
}
