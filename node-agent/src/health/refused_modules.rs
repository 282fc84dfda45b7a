//! Modules that the kernel would not load for their signature, as it does under Secure Boot.

use std::path::Path;

use muster_proto::v1::{Condition, condition::Check};

use super::{kernel_log::KernelLog, warning};

/// Linux names the reason, and in most releases not the module.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Unsigned,
    UnknownKey,
    UnknownAlgorithm,
    /// Lockdown has one message for all three.
    Lockdown,
}

/// From the kernel's `module_sig_check` and `lockdown_reasons`.
const WORDINGS: [(&str, Refusal); 4] = [
    ("unsigned module loading", Refusal::Lockdown),
    ("of unsigned module", Refusal::Unsigned),
    ("of module with unavailable key", Refusal::UnknownKey),
    ("of module with unsupported crypto", Refusal::UnknownAlgorithm),
];

impl Refusal {
    fn of(message: &str) -> Option<Self> {
        let subject = match message.strip_prefix("Lockdown: ") {
            Some(rest) => rest.split_once(" is restricted")?.0,
            None => message.strip_suffix(" is rejected")?,
        };
        WORDINGS.iter().find(|(words, _)| subject.ends_with(words)).map(|(_, refusal)| *refusal)
    }

    pub fn cause(self) -> String {
        let module = match self {
            Self::Unsigned => "an unsigned module",
            Self::UnknownKey => "a module whose signing key is not enrolled",
            Self::UnknownAlgorithm => "a module signed with an algorithm that it lacks",
            Self::Lockdown => "a module with no signature that it trusts",
        };
        format!("the kernel refused {module} (Secure Boot or lockdown)")
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::UnknownAlgorithm => "sign it with an RSA key and SHA-256",
            _ => "sign it with the site's key, and enrol that key's certificate on this machine",
        }
    }
}

#[derive(Default)]
pub struct Watch {
    log: Option<KernelLog>,
    latest: Option<Refusal>,
}

impl Watch {
    /// The last of this boot. An agent that may not read the kernel's log knows of none.
    pub fn latest(&mut self, root: &Path) -> Option<Refusal> {
        if self.log.is_none() {
            self.log = KernelLog::open(root).ok();
        }
        let found = self.log.as_mut()?.find(Refusal::of).unwrap_or_default();
        self.latest = found.last().copied().or(self.latest);
        self.latest
    }

    /// A warning, since the node may not need the module. A GPU without its driver holds it anyway.
    pub fn run(&mut self, root: &Path) -> Vec<Condition> {
        let message = |refusal: Refusal| format!("{}; {}", refusal.cause(), refusal.remedy());
        Vec::from_iter(self.latest(root).map(|it| warning(Check::ModuleSignature, message(it))))
    }
}

#[cfg(test)]
mod tests {
    use super::{Refusal::*, *};

    #[test]
    fn each_of_the_kernels_wordings_is_read() {
        let locked =
            |what| format!("Lockdown: modprobe: {what} is restricted; see man kernel_lockdown.7");
        for (message, expected) in [
            ("Loading of unsigned module is rejected".into(), Some(Unsigned)),
            ("Loading of module with unavailable key is rejected".into(), Some(UnknownKey)),
            (
                "Loading of module with unsupported crypto is rejected".into(),
                Some(UnknownAlgorithm),
            ),
            ("nvidia: loading of unsigned module is rejected".into(), Some(Unsigned)),
            (locked("unsigned module loading"), Some(Lockdown)),
            (locked("Loading of module with unavailable key"), Some(UnknownKey)),
            (locked("hibernation"), None),
            (
                "nvidia: module verification failed: signature and/or required key missing".into(),
                None,
            ),
        ] {
            assert_eq!(Refusal::of(&message), expected, "{message}");
        }
    }
}
