# build.sh defines muster_version and staged. rpmbuild finds the C library's version by itself.
Name: muster-agent
Version: %{muster_version}
Release: 1
Summary: Measures a node's hardware and runs Slurm for its role
License: Apache-2.0
Recommends: gzip, iproute, munge, shadow-utils, tar, util-linux
# Sites build their own, and EPEL's may be too old.
Suggests: slurm, slurm-pam_slurm, slurm-slurmctld, slurm-slurmd
%global __provides_exclude_from ^/usr/lib/muster/

%description
The agent on every node of a Muster cluster. It dials the control plane and
listens on no port.

%install
cp -a %{staged}/. %{buildroot}

%post -f %{staged}.scripts/postinst

%preun -f %{staged}.scripts/prerm

%postun -f %{staged}.scripts/postrm

%files
%{_bindir}/%{name}
/usr/lib/systemd/system/%{name}.service
%{_datadir}/bash-completion/completions/%{name}
%{_datadir}/fish/vendor_completions.d/%{name}.fish
%{_datadir}/zsh/site-functions/_%{name}
%{_datadir}/man/man1/*
%{_datadir}/doc/%{name}
/usr/lib/muster
%config(noreplace) /etc/default/muster-agent
