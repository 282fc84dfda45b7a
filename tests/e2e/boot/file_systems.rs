//! Scratch on real disks, a real NFS mount, and crun under real cgroups.

use muster_lab::control::{assert_says, checked};

use crate::{cluster::Metal, patience::until};

pub fn a_job_has_scratch(metal: &Metal) {
    assert_says(metal.ssh("scontrol show node worker"), "TmpDisk=1900 ");
    let look = "df --output=fstype,size -BG $TMPDIR | tail -1 | xargs; touch $TMPDIR/work";
    assert_eq!(metal.ssh(&format!("srun --tmp=1800 sh -c '{look}'")), "btrfs 2G");
    assert_says(metal.ssh("srun --tmp=2000 true 2>&1; true"), "disk specification");
    let worker = metal.address_of("worker");
    until("the job's folder to go", || {
        checked(&mut metal.as_root(&worker, "find /var/lib/muster-jobs -name work")).is_empty()
    });
}

pub fn a_job_runs_in_a_container(metal: &Metal) {
    metal.ssh("chmod o-x .; mkdir -p box/rootfs/bin; cd box; cp /bin/busybox rootfs/bin; crun spec --rootless");
    let inside = metal.ssh("srun --container $HOME/box /bin/busybox ls /bin");
    assert_eq!(inside, "busybox");
}

/// The head's own share stands for a file server.
pub fn a_job_uses_a_project_mount(metal: &Metal) {
    assert_eq!(metal.ssh("srun df --output=fstype /tmp | tail -1"), "btrfs");
    metal.ssh("mkdir project; echo genome >project/data; chmod o+x .");
    let source = format!("{}:/home/muster/project", metal.address_of("head"));
    metal.add_key(&format!("mounts: [{{ path: /project, source: '{source}', type: nfs, options: vers=4, pools: [cpu] }}]"));
    assert_eq!(metal.ssh("srun sh -c 'cp /project/data /tmp; tr a-z A-Z </tmp/data >/project/out'; cat project/out"), "GENOME");
    assert_says(metal.ssh("srun findmnt -no FSTYPE,OPTIONS /project"), "nfs4 rw,nosuid,nodev");
}
