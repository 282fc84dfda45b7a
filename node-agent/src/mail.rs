//! Slurm's MailProg: hands one message about a job to an SMTP relay.

use std::{env, time::Duration};

use anyhow::{Context, Result};
use lettre::{Address, Message, SmtpTransport, Transport, message::header::ContentType};

const PATIENCE: Duration = Duration::from_secs(30);
const MOST_RECIPIENTS: usize = 20;

/// What slurmctld may say of the job, each as `SLURM_` and this name.
const DETAILS: [(&str, &str); 10] = [
    ("Cluster", "CLUSTER_NAME"),
    ("Job", "JOB_ID"),
    ("Name", "JOB_NAME"),
    ("State", "JOB_STATE"),
    ("Account", "JOB_ACCOUNT"),
    ("Partition", "JOB_PARTITION"),
    ("Nodes", "JOB_NODELIST"),
    ("Run time", "JOB_RUN_TIME"),
    ("Exit code", "JOB_EXIT_CODE_MAX"),
    ("Folder", "JOB_WORK_DIR"),
];

#[derive(clap::Args)]
pub struct Args {
    relay: String,
    port: u16,
    sender: Address,
    subject: String,
    /// As given to --mail-user
    recipients: String,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { relay, port, .. } = &self;
        let relay = SmtpTransport::builder_dangerous(relay).port(*port).timeout(Some(PATIENCE));
        let sent = relay.build().send(&self.message()?);
        sent.map(drop).with_context(|| format!("the relay {}:{port} took no mail", self.relay))
    }

    fn message(&self) -> Result<Message> {
        let mut message = Message::builder()
            .from(self.sender.clone().into())
            .subject(one_line(&self.subject))
            .message_id(Some(format!("<{:032x}@{}>", fastrand::u128(..), self.sender.domain())))
            .header(ContentType::TEXT_PLAIN);
        for recipient in self.recipients.split(',').map(str::trim).take(MOST_RECIPIENTS) {
            let address = match recipient.contains('@') {
                true => recipient.parse(),
                false => Address::new(recipient, self.sender.domain()),
            };
            let address = address.with_context(|| format!("{recipient:?} is no mail address"))?;
            message = message.to(address.into());
        }
        let details = DETAILS.iter().filter_map(|(label, name)| {
            let value = env::var(format!("SLURM_{name}")).ok().filter(|it| !it.is_empty())?;
            Some(format!("{label}: {}\n", one_line(&value)))
        });
        Ok(message.body(details.collect::<String>())?)
    }
}

/// A job's name is whatever its user typed.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(subject: &str, recipients: &str) -> Result<Message> {
        let (subject, recipients) = (subject.into(), recipients.into());
        let sender = "slurm@example.org".parse()?;
        Args { relay: "relay".into(), port: 25, sender, subject, recipients }.message()
    }

    #[test]
    fn a_bare_user_gets_the_senders_domain() {
        let message = message("Began", "ada, bo@example.net").unwrap();
        let to: Vec<_> = message.envelope().to().iter().map(ToString::to_string).collect();
        assert_eq!(to, ["ada@example.org", "bo@example.net"]);
    }

    #[test]
    fn what_a_user_typed_starts_no_header() {
        let text = message("Name=x\r\nBcc: eve@example.net", "ada").unwrap().formatted();
        assert!(!String::from_utf8(text).unwrap().contains("\nBcc"));
        assert!(message("Began", "ada@example.org\r\nBcc: eve@example.net").is_err());
    }
}
