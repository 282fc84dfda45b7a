//! What iPXE and GRUB are told to do. A kernel argument, an image's name and a console have types
//! that hold no special character of either language.

use std::net::SocketAddrV4;

use muster_model::machine::{ConsolePort, Mac};

use super::{
    images::{Image, Part},
    loaders::IPXE_UEFI,
};

pub const IPXE_NEXT_DEVICE: &str = "#!ipxe\nset muster-skip 1\n";
/// Some firmware takes this for success and opens its menu, so dnsmasq keeps such nodes from GRUB.
pub const GRUB_NEXT_DEVICE: &str = "exit\n";

/// `netX` is the port that iPXE came up on, which makes it the provisioning interface.
pub fn ipxe_start(server: SocketAddrV4) -> String {
    format!(
        "#!ipxe
:again
chain --autofree http://{server}/machines/${{netX/mac:hexhyp}}/boot.ipxe ||
isset ${{muster-skip}} && exit 1 ||
sleep 5
goto again
"
    )
}

/// The ticket comes last, so that a slow download does not use up its life. It is refused until the
/// machine's old session is known to be dead, so it is asked for again.
pub fn ipxe(server: SocketAddrV4, mac: Mac, stored: &Image, console: ConsolePort) -> String {
    let (image, folder) = (&stored.image, folder(stored));
    let [kernel, root, muster] = Part::ALL.map(Part::file_name);
    format!(
        "#!ipxe
echo Muster: booting {image}
set files http://{server}/images/{folder}
kernel ${{files}}/{kernel} initrd={root} initrd={muster} initrd=node.cpio {} || goto failed
initrd ${{files}}/{root} || goto failed
initrd ${{files}}/{muster} || goto failed
:ticket
initrd http://{server}/machines/{}/{folder}/node.cpio && goto start ||
echo Muster: waiting for a ticket
sleep 3
goto ticket
:start
boot ||
imgfree node.cpio ||
:failed
imgfree {kernel} ||
imgfree {root} ||
imgfree {muster} ||
exit 1
",
        kernel_args(stored, console),
        mac.to_string().replace(':', "-"),
    )
}

/// DHCP does not tell whether Secure Boot is on, so GRUB looks, and else hands over to the faster
/// iPXE, which it cannot do after an HTTP boot. Its `tpm` module would copy the whole image into
/// the memory below 4 GiB, to measure it.
pub fn grub_start(server: SocketAddrV4) -> String {
    format!(
        r#"if [ "$lockdown" != y ]; then
  if regexp ^tftp "$root"; then
    chainloader /{IPXE_UEFI}
    boot
  fi
fi
rmmod tpm
while true; do
  source (http,{server})/machines/$net_default_mac/grub.cfg
  sleep 5
done
"#
    )
}

/// GRUB opens all its initrds before it reads any, so it gets them as one, with the ticket last.
pub fn grub(server: SocketAddrV4, mac: Mac, stored: &Image, console: ConsolePort) -> String {
    let (image, folder, kernel) = (&stored.image, folder(stored), Part::Kernel.file_name());
    format!(
        "echo Muster: booting {image}
if linux (http,{server})/images/{folder}/{kernel} {}; then
  if initrd (http,{server})/machines/{mac}/{folder}/initrd; then
    boot
  fi
fi
echo Muster: that failed, and is tried again
",
        kernel_args(stored, console),
    )
}

/// Between single quotes, GRUB gives no other character a meaning.
pub fn grub_refusal(why: &str) -> String {
    format!("echo 'Muster: waiting: {}'\n", why.trim_end().replace('\'', r"'\''"))
}

fn folder(Image { image, .. }: &Image) -> String {
    format!("{}/{}", image.name(), image.version())
}

fn kernel_args(image: &Image, console: ConsolePort) -> String {
    format!("console=tty0 console={console} quiet panic=30 {}", image.kernel_args.join(" "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reason_stays_text() {
        let script = super::grub_refusal("n1's $port; reboot\n");
        assert_eq!(script, "echo 'Muster: waiting: n1'\\''s $port; reboot'\n");
    }
}
