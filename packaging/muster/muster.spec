# build.sh defines muster_version and staged. rpmbuild finds the C library's version by itself.
Name: muster
Version: %{muster_version}
Release: 1
Summary: Turns bare metal into Slurm clusters whose sinfo is true
License: Apache-2.0
Requires: muster-agent = %{version}-%{release}
Recommends: dnsmasq, git-core, ipmitool
Suggests: postgresql-server

%description
The control plane and its command line: it boots machines, learns their
hardware from their agents, and renders Slurm's configuration from it.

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
%{_datadir}/muster
%dir /etc/muster
%config(noreplace) /etc/muster/server.toml
