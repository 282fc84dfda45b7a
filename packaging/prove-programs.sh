#!/bin/sh
# For prove-rpms.sh, inside its root: the installed agent enrols with the installed server, each
# started as its unit says.
set -eux
export PATH=/usr/bin:/bin HOME=/root MUSTER_CONFIG=/var/lib/muster/admin.toml
start_of() { sed -n 's/^ExecStart=//p' "/usr/lib/systemd/system/$1.service"; }
eventually() { timeout 120 sh -c "until $1; do sleep 1; done"; }

/lib64/libc.so.6 | grep 'version 2\.28'
/lib64/ld-linux-x86-64.so.2 --list /usr/lib/muster/libmuster_spank.so
muster-agent facts 2>&1 | grep 'the loaded driver differ in version'

sh -c "$(start_of muster)" &
eventually 'muster token list'
settings=/etc/default/muster-agent
set +x
printf 'MUSTER_SERVER=127.0.0.1\nMUSTER_TOKEN=%s\n' "$(muster token create)" >>$settings
sh -ac ". $settings; $(start_of muster-agent)" &
set -x
eventually 'muster node list | grep "^node  *free"'
eventually "grep -qx MUSTER_TOKEN= $settings"
