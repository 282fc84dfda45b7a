//! Xids and other messages from /dev/kmsg, which holds this boot's messages only.
//!
//! NVML's events can miss a GPU that fell off the bus, lack the text that some codes depend on,
//! and are lost while the agent is not running.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::Path,
    thread,
    time::Duration,
};

use nix::{
    fcntl::OFlag,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::xid::{Detail, Event};

const FELL_OFF_THE_BUS: u32 = 79;

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The record's number in this boot's log.
    pub sequence: u64,
    pub event: Event,
}

pub struct KernelLog {
    reader: BufReader<File>,
    /// A copy of the log in a plain file has an end, and is always ready to be read.
    at_end_of_file: bool,
}

impl KernelLog {
    pub fn open(root: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(root.join("dev/kmsg"))?;
        Ok(Self { reader: BufReader::new(file), at_end_of_file: false })
    }

    /// The Xids that have been logged since the last call. Does not wait.
    pub fn read(&mut self) -> io::Result<Vec<Entry>> {
        self.read_with(parse_record)
    }

    /// What `parse` makes of the kernel's own messages since the last call. Does not wait.
    pub fn find<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
        self.read_with(|record| parse(of_the_kernel(record)?.1))
    }

    /// Every message since the last call, with the time since the boot. Does not wait.
    pub fn read_messages(&mut self) -> io::Result<Vec<(Duration, String)>> {
        self.read_with(|record| {
            let (header, message) = record.split_once(';')?;
            let microseconds = header.split(',').nth(2)?.parse().ok()?;
            Some((Duration::from_micros(microseconds), message.trim_end().to_owned()))
        })
    }

    fn read_with<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
        let (mut entries, mut record) = (Vec::new(), Vec::new());
        loop {
            record.clear();
            match self.reader.read_until(b'\n', &mut record) {
                Ok(0) => break self.at_end_of_file = true,
                Ok(_) => entries.extend(parse(&String::from_utf8_lossy(&record))),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // The ring overtook us, and the next read goes on with its oldest record.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) => return Err(error),
            }
        }
        Ok(entries)
    }

    /// For a message, or without `longest` for ever.
    pub fn wait(&self, file_interval: Duration, longest: Option<Duration>) {
        let timeout = longest.and_then(|time| time.try_into().ok()).unwrap_or(PollTimeout::NONE);
        let mut device = [PollFd::new(self.reader.get_ref().as_fd(), PollFlags::POLLIN)];
        if self.at_end_of_file || poll(&mut device, timeout).is_err() {
            thread::sleep(file_interval);
        }
    }
}

fn parse_record(record: &str) -> Option<Entry> {
    let (sequence, message) = of_the_kernel(record)?;
    Some(Entry { sequence, event: parse_message(message)? })
}

/// The sequence number and the message of `priority,sequence,microseconds,flags;message`.
fn of_the_kernel(record: &str) -> Option<(u64, &str)> {
    let (header, message) = record.split_once(';')?;
    let mut fields = header.split(',');
    // Higher priorities carry a facility: a program wrote the line, not the kernel.
    fields.next()?.parse::<u8>().ok().filter(|&priority| priority < 8)?;
    Some((fields.next()?.parse().ok()?, message.trim_end()))
}

fn parse_message(message: &str) -> Option<Event> {
    if let Some(report) = message.strip_prefix("NVRM: Xid (") {
        let (bus_id, code, detail) = parse_report(report)?;
        Some(Event::xid(bus_id, code, detail))
    } else if message.starts_with("nvidia-nvswitch") {
        let (bus_id, code, detail) = parse_report(message.split_once(": SXid (")?.1)?;
        Some(Event { bus_id, code, detail, from_switch: true })
    } else if message.starts_with("NVRM: ") && message.contains("fallen off the bus") {
        let bus_id =
            message.split([' ', '\\']).find_map(|word| bus_id(word.trim_end_matches(':')))?;
        Some(Event::xid(bus_id, FELL_OFF_THE_BUS, Detail::None))
    } else {
        None
    }
}

/// `PCI:0000:9a:00): 79, pid=1, name=python, detail`, with MIG instances after the address.
fn parse_report(report: &str) -> Option<(String, u32, Detail)> {
    let (place, rest) = report.split_once("): ")?;
    let address = place.trim_start_matches("PCI:").split(' ').next()?;
    let (code, detail) = rest.split_once(", ").unwrap_or((rest, ""));
    // A user chooses the name of the process, so it must not sway the verdict.
    let detail = match detail.split_once("name=") {
        Some((_, named)) => named.rsplit(", ").next()?,
        None => detail,
    };
    Some((bus_id(address)?, code.parse().ok()?, parse_detail(detail)))
}

fn parse_detail(text: &str) -> Detail {
    if text.split([' ', ',']).any(|word| word == "Fatal") {
        Detail::Fatal
    } else if text.contains("to 0x0") {
        Detail::RecoveryOver
    } else if text.contains("to 0x") {
        Detail::RecoveryNeeded
    } else {
        Detail::None
    }
}

/// An Xid's address leaves the function out.
fn bus_id(address: &str) -> Option<String> {
    let (device, function) = address.split_once('.').unwrap_or((address, "0"));
    let mut numbers = device.split(':').map(|number| u32::from_str_radix(number, 16).ok());
    let (domain, bus, slot) = (numbers.next()??, numbers.next()??, numbers.next()??);
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{}", function.parse::<u8>().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(message: &str) -> Option<(u32, Detail)> {
        let event = parse_record(&format!("4,17,5000,-;{message}\n"))?.event;
        assert_eq!(event.bus_id, "0000:9a:00.0");
        Some((event.code, event.detail))
    }

    #[test]
    fn each_of_the_drivers_spellings_is_read() {
        for message in [
            "NVRM: Xid (PCI:0000:9a:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
            "NVRM: Xid (0000:9A:00): 79, GPU has fallen off the bus.",
            "NVRM: Xid (PCI:0000:9a:00 GPU-I:01 GPU-CI:00): 79, pid=7, GPU has fallen off the bus.",
            "NVRM: GPU 0000:9a:00.0: GPU has fallen off the bus.",
            "NVRM: The NVIDIA GPU 0000:9a:00.0\\x0aNVRM: (PCI ID: 10de:2330) installed in this \
             system has\\x0aNVRM: fallen off the bus and is not responding to commands.",
        ] {
            assert_eq!(parsed(message), Some((79, Detail::None)), "{message}");
        }
    }

    #[test]
    fn a_switch_says_whether_its_error_is_fatal() {
        let sxid = |rest| parsed(&format!("nvidia-nvswitch3: SXid (PCI:0000:9a:00.0): {rest}"));
        assert_eq!(sxid("20034, Fatal, Link 30 LTSSM Fault Up"), Some((20034, Detail::Fatal)));
        assert_eq!(sxid("12028, Non-fatal, Link 32 egress"), Some((12028, Detail::None)));
    }

    #[test]
    fn some_lines_say_more_than_their_code() {
        assert_eq!(parse_detail("NETIR_LINK_EVT Fatal XC0 i0 Link 08"), Detail::Fatal);
        assert_eq!(parse_detail("RLW_CTRL Nonfatal XC0 i0 Link 00"), Detail::None);
        assert_eq!(
            parse_detail("changed from 0x0 (None) to 0x1 (GPU Reset Required)"),
            Detail::RecoveryNeeded
        );
        assert_eq!(
            parse_detail("changed from 0x3 (Drain P2P) to 0x0 (None)"),
            Detail::RecoveryOver
        );
    }

    #[test]
    fn users_cannot_drain_a_node_through_the_log() {
        assert_eq!(parse_record("12,17,5000,-;NVRM: Xid (PCI:0000:9a:00): 79, forged\n"), None);
        let named = "NVRM: Xid (PCI:0000:9a:00): 145, pid=9, name=a, Fatal, RLW_CTRL Nonfatal XC0";
        assert_eq!(parsed(named), Some((145, Detail::None)));
        assert_eq!(parsed("NVRM: Xid (PCI:[77]: segfault at 0 ip 0"), None);
    }
}
