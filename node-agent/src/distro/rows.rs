//! The distributions. docs/distributions.md says what each row was checked against.

use muster_proto::SLURM_CLIENTS;

use super::{Distro, Packager, Pam, SystemPaths, Units};

pub const DISTROS: &[Distro] = &[DEBIAN, RHEL];

/// Ubuntu has Debian's names. On 22.04, `resolvectl` comes with systemd itself.
const DEBIAN: Distro = Distro {
    ids: &["debian", "ubuntu"],
    packager: Packager::Apt,
    install: "apt install",
    packages: &[
        ("munge", &["munged"]),
        ("slurm-client", SLURM_CLIENTS),
        ("slurmctld", &["slurmctld"]),
        ("slurmd", &["slurmd"]),
        ("slurmdbd", &["slurmdbd"]),
        ("mariadb-client", &["mariadb", "mariadb-dump"]),
        ("mariadb-server", &["mariadbd", "mariadb-install-db"]),
        ("openssh-server", &["sshd"]),
        ("openssh-client", &["ssh-keygen"]),
        ("nfs-kernel-server", &["exportfs"]),
        ("iproute2", &["ip"]),
        ("systemd-resolved", &["resolvectl"]),
        ("e2fsprogs", &["mkfs.ext4"]),
        ("btrfs-progs", &["mkfs.btrfs"]),
        ("sssd-ldap libnss-sss libpam-sss", &["sssd", "sss_ssh_authorizedkeys"]),
        ("crun", &["crun"]),
        ("podman", &["podman"]),
        ("uidmap", &["newuidmap"]),
        ("sudo", &["sudo"]),
        ("perftest", &["ib_write_bw"]),
        ("stress-ng", &["stress-ng"]),
        ("passwd", &["groupadd", "useradd"]),
        UTIL_LINUX,
    ],
    units: Units {
        munged: "munge.service",
        slurmctld: "slurmctld.service",
        slurmd: "slurmd.service",
        slurmdbd: "slurmdbd.service",
        sshd: "ssh.service",
        nfs_server: "nfs-server.service",
        sssd: "sssd.service",
        munged_settings: "# OPTIONS in /etc/default/munge replaces this.",
    },
    paths: SystemPaths {
        slurm_config: "/etc/slurm",
        slurm_state: "/var/lib/slurm",
        slurm_log: "/var/log/slurm",
        munge_key: "/etc/munge/munge.key",
        munge_socket: "/run/munge/munge.socket.2",
        munge_log: "/var/log/munge/munged.log",
        more_programs: "",
        sshd_chroot: Some("/run/sshd"),
        plugins: "/usr/lib/muster",
        user_spools: &["/var/mail", "/var/spool/cron/crontabs", "/var/spool/cron/atjobs"],
        slurm_plugins: &[
            "/usr/lib/x86_64-linux-gnu/slurm",
            "/usr/lib/aarch64-linux-gnu/slurm",
            "/usr/local/lib/slurm",
        ],
    },
    pam: Pam {
        sshd: "/etc/pam.d/sshd",
        module_dirs: &[
            "/lib/x86_64-linux-gnu/security",
            "/lib/aarch64-linux-gnu/security",
            "/lib/powerpc64le-linux-gnu/security",
            "/lib/security",
        ],
        adopt_package: "libpam-slurm-adopt",
        job_session: &[
            "required pam_loginuid.so",
            "optional pam_keyinit.so force revoke",
            "substack common-session-noninteractive",
            "required pam_env.so",
            "optional pam_env.so envfile=/etc/default/locale",
        ],
        make_home: &["optional pam_mkhomedir.so umask=0077"],
        use_sssd: "apt install libnss-sss libpam-sss",
    },
};

/// Slurm's packages are named alike by SchedMD and by EPEL.
const RHEL: Distro = Distro {
    ids: &["rhel", "centos", "rocky", "almalinux", "ol"],
    packager: Packager::Dnf,
    install: "dnf install",
    packages: &[
        ("munge", &["munged"]),
        ("slurm", SLURM_CLIENTS),
        ("slurm-slurmctld", &["slurmctld"]),
        ("slurm-slurmd", &["slurmd"]),
        ("slurm-slurmdbd", &["slurmdbd"]),
        ("mariadb", &["mariadb", "mariadb-dump"]),
        ("mariadb-server", &["mariadbd", "mariadb-install-db"]),
        ("openssh-server", &["sshd"]),
        ("openssh", &["ssh-keygen"]),
        ("nfs-utils", &["exportfs"]),
        ("iproute", &["ip"]),
        ("e2fsprogs", &["mkfs.ext4"]),
        ("sssd-ldap", &["sssd", "sss_ssh_authorizedkeys"]),
        ("crun", &["crun"]),
        ("podman", &["podman"]),
        ("shadow-utils", &["groupadd", "newuidmap", "useradd"]),
        ("policycoreutils", &["restorecon"]),
        ("sudo", &["sudo"]),
        ("tar", &["tar"]),
        ("perftest", &["ib_write_bw"]),
        ("stress-ng", &["stress-ng"]),
        UTIL_LINUX,
    ],
    units: Units {
        sshd: "sshd.service",
        // munge 0.5.13's unit passes no options.
        munged_settings: "# OPTIONS in /etc/sysconfig/munge replaces this.\n\
            EnvironmentFile=-/etc/sysconfig/munge\nExecStart=\nExecStart=/usr/sbin/munged $OPTIONS",
        ..DEBIAN.units
    },
    paths: SystemPaths {
        // For mariadbd.
        more_programs: ":/usr/libexec",
        sshd_chroot: None,
        user_spools: &["/var/spool/mail", "/var/spool/cron", "/var/spool/at"],
        slurm_plugins: &["/usr/lib64/slurm", "/usr/local/lib/slurm"],
        ..DEBIAN.paths
    },
    pam: Pam {
        // Not one of authselect's files, so it stays as it is when that runs.
        sshd: "/etc/pam.d/sshd",
        module_dirs: &["/usr/lib64/security"],
        adopt_package: "slurm-pam_slurm",
        job_session: &[
            "required pam_selinux.so close",
            "required pam_loginuid.so",
            "required pam_selinux.so open env_params",
            "optional pam_keyinit.so force revoke",
            "required pam_unix.so",
            "substack postlogin",
        ],
        // SELinux lets only oddjobd make a home for sshd.
        make_home: &["optional pam_oddjob_mkhomedir.so", "optional pam_mkhomedir.so umask=0077"],
        use_sssd: "authselect select sssd",
    },
};

const UTIL_LINUX: (&str, &[&str]) =
    ("util-linux", &["blkdiscard", "blkid", "lsblk", "setpriv", "setsid", "wipefs"]);
