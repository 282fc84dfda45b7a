//! What a machine boots, whether it gets a ticket, and which node the ticket makes it.
//!
//! A ticket is tied to one MAC and one address, and opens only the record that owns that MAC, or
//! else the caller's TPM, whatever else the caller's facts claim.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use muster_model::{
    boot::{Booted, ImageRef, Provisioning, Reenrollment},
    identity::Proof,
    machine::Mac,
    names::NodeName,
};
use muster_proto::credential::{Credential, Kind};

use muster_plan::{Stage, image_for};

use super::tickets::Ticket;
use crate::{
    clock,
    error::{Error, Result},
    state::{State, events::Event, identity::Applicant, nodes::NodeRecord, pins::Demand},
};

/// Anyone on the subnet can make these.
const MAX_PENDING_NODES: usize = 10_000;
const UNKNOWN_KEY: &str = "boot.unknown_key";

impl State {
    fn network(&self) -> Result<&Provisioning> {
        self.provisioning().ok_or_else(|| Error::Denied("there is no provisioning network".into()))
    }

    /// The node or declared machine that a port belongs to. A declaration renames no member.
    pub(crate) fn owner_of(&self, mac: Mac) -> Option<NodeName> {
        let holders: Vec<_> = self.nodes_with_mac(mac).collect();
        let booted_from_it = |name: &&&NodeName| {
            self.inventory[**name].booted.as_ref().is_some_and(|booted| booted.mac == mac)
        };
        let known = holders.iter().find(booted_from_it).or(holders.first()).copied();
        let member = known.filter(|name| self.membership(name).is_some());
        member.or(self.machine_with_mac(mac)).or(known).cloned()
    }

    /// `None` sends a node that joined by token on to its own disk.
    pub(crate) fn choose_image(&mut self, mac: Mac) -> Result<Option<ImageRef>> {
        let Some(name) = self.owner_of(mac) else {
            return Ok(Some(self.network()?.image.clone()));
        };
        if self.has_own_disk(&name) {
            return Ok(None);
        }
        self.note_stage(&name, Stage::Ipxe);
        Ok(Some(self.image_of(&name)?.clone()))
    }

    fn image_of(&self, name: &NodeName) -> Result<&ImageRef> {
        let image = image_for(self.world(&self.intent), &self.plan, &self.outlook, name);
        Ok(image.unwrap_or(&self.network()?.image))
    }

    /// A pinned TPM is not asked for in an image of the first release. Only Muster's own choice of
    /// such an image counts, so no caller can bring that about.
    fn demand_on(&self, name: &NodeName, image: &ImageRef) -> Demand {
        let is_old = self.boot_service.images.get(image).is_some_and(|it| !it.proves_tpm);
        match is_old && self.image_of(name) == Ok(image) && self.declared_tpm(name).is_none() {
            true => Demand::NoOtherTpm,
            false => Demand::Tpm,
        }
    }

    fn has_own_disk(&self, name: &NodeName) -> bool {
        self.inventory.get(name).is_some_and(|node| node.booted.is_none())
            && !self.is_boot_approved(name)
    }

    pub(crate) fn ports_with_own_disk(&self) -> BTreeSet<Mac> {
        let by_token = self.inventory.keys().filter(|name| self.has_own_disk(name));
        let macs = by_token.flat_map(|name| &self.tables.nodes[&**name].identifiers.macs);
        let is_of_disk = |mac: &Mac| self.owner_of(*mac).is_some_and(|it| self.has_own_disk(&it));
        macs.filter_map(|mac| mac.parse().ok()).filter(is_of_disk).collect()
    }

    pub(crate) fn refuse_address(&mut self, mac: Mac, peer: Ipv4Addr) -> Error {
        let why = format!("{peer} is not the address of {mac}");
        if let Some(name) = self.owner_of(mac) {
            let advice = format!("{why}: declare the `address` that it has in its rack");
            self.boots_mut().note_warning(&name, advice);
        }
        Error::Denied(why)
    }

    fn note_stage(&mut self, name: &NodeName, stage: Stage) {
        if !self.sessions.contains_key(name) {
            self.boots_mut().note_arrival(name, clock::now());
        }
        self.boots_mut().note_stage(name, stage);
    }

    /// `peer` has been seen to be the address of `mac`.
    pub(crate) fn issue_ticket(
        &mut self,
        mac: Mac,
        peer: Ipv4Addr,
        image: ImageRef,
        may_run_jobs: bool,
    ) -> Result<String> {
        self.network()?;
        match self.owner_of(mac) {
            Some(name) if may_run_jobs => self.check_running_caller(&name, mac, &image)?,
            Some(name) => {
                self.check_booting_caller(&name, mac, peer, &image)?;
                self.note_stage(&name, Stage::Image);
            }
            None => {}
        }
        let token = Credential::generate(Kind::JoinToken, &self.ca_fingerprint).expose();
        let ticket = Ticket { boot: Booted { mac, image, at: clock::now() }, peer };
        match self.tickets.add_ticket(&token, ticket) {
            true => Ok(token),
            false => Err(Error::Unavailable("too many tickets are out".into())),
        }
    }

    /// A ticket opens nothing without the TPM that is expected, so then anyone may have one.
    fn expected_proof(&self, name: &NodeName, image: &ImageRef) -> Result<Proof> {
        match self.expected_tpm(name).is_some() && self.demand_on(name, image) == Demand::Tpm {
            true => Ok(Proof::Tpm),
            false => self.proof_without_tpm(name),
        }
    }

    /// As after a restore. This is no boot, so nothing that follows from it may cycle the machine.
    fn check_running_caller(&mut self, name: &NodeName, mac: Mac, image: &ImageRef) -> Result<()> {
        self.check_vacant(name, mac)?;
        let Err(why) = self.expected_proof(name, image) else { return Ok(()) };
        if self.tickets.is_time_to_tell(UNKNOWN_KEY, name, clock::now()) {
            let message = format!("{name} runs with a key that this store does not know; {why}");
            self.alert_if_first(Event::new(UNKNOWN_KEY, message).on(&[name]));
        }
        Err(why)
    }

    fn check_booting_caller(
        &mut self,
        name: &NodeName,
        mac: Mac,
        peer: Ipv4Addr,
        image: &ImageRef,
    ) -> Result<()> {
        let proof = self.expected_proof(name, image);
        if proof.is_err() && self.plan.boots.is_switching(name) {
            return Err(Error::Unavailable(format!("the BMC of {name} has yet to start it")));
        }
        self.note_stage(name, Stage::Ipxe);
        self.check_vacant(name, mac)
            .inspect_err(|why| self.boots_mut().note_obstacle(name, why))?;
        let Err(why) = proof else { return Ok(()) };
        if self.plan.boots.is_found_off(name) {
            self.tickets.contest(name);
            let what =
                format!("a machine at {peer} boots as {name}, whose BMC says that it is off");
            self.alert_of_impostor(name, &what);
        }
        match self.tickets.is_contested(name) {
            true => self.boots_mut().note_obstacle(name, &why),
            false => self.boots_mut().note_unordered(name, &why, clock::now()),
        }
        Err(why)
    }

    /// Whether any freshly booted machine may become `name`. Asked for the ticket, and at its use.
    fn check_vacant(&self, name: &NodeName, mac: Mac) -> Result<()> {
        if self.nodes_with_mac(mac).chain([name]).any(|it| self.sessions.contains_key(it)) {
            return Err(Error::Denied(format!("the node that has {mac} is still connected")));
        }
        if self.has_own_disk(name) {
            return Err(needs_approval(name, "it joined with a token, not by network boot"));
        }
        let predates_start = (self.inventory.get(name))
            .is_some_and(|node| node.booted.as_ref().is_none_or(|booted| booted.at < self.started));
        if predates_start && self.is_in_reconnect_grace() {
            let why = format!("the control plane has just started, and {name} may yet reconnect");
            return Err(Error::Unavailable(why));
        }
        Ok(())
    }

    fn proof_without_tpm(&self, name: &NodeName) -> Result<Proof> {
        let is_automatic = self.network()?.reenrollment == Reenrollment::Automatic;
        if self.is_boot_approved(name) {
            Ok(Proof::ApprovedBoot)
        } else if self.tickets.is_contested(name) {
            Err(needs_approval(name, "another machine has booted as this one while it was off"))
        } else if self.plan.boots.expects(name) {
            Ok(Proof::OrderedBoot)
        } else if is_automatic && self.expected_tpm(name).is_none() {
            Ok(Proof::Identifiers)
        } else {
            Err(needs_approval(name, "Muster did not order this boot"))
        }
    }

    pub fn is_ticket(&self, token: &str) -> bool {
        self.tickets.ticket(token, clock::now()).is_some()
    }

    pub fn enroll_by_ticket(&mut self, token: &str, applicant: Applicant) -> Result<NodeName> {
        let ticket = self.tickets.ticket(token, clock::now()).cloned();
        let Ticket { boot, peer } =
            ticket.ok_or_else(|| Error::Unauthenticated("the boot ticket has expired".into()))?;
        let has_port = applicant.measured.identifiers.macs.contains(&boot.mac.to_string());
        if applicant.peer != IpAddr::from(peer) || !has_port {
            return Err(Error::Denied("the boot ticket was made for another machine".into()));
        }
        let mac = boot.mac;
        let owner = self.owner_of(mac).or_else(|| self.owner_of_tpm(&applicant).cloned());
        let proof = match &owner {
            Some(name) => (self.check_claim(name, &boot, &applicant))
                .inspect_err(|why| self.boots_mut().note_obstacle(name, why))?,
            None => Proof::Identifiers,
        };
        let tpm = match &owner {
            Some(name) => self.credible_tpm(name, &applicant, proof),
            None => applicant.tpm.clone(),
        };
        let name = match owner {
            Some(name) if self.inventory.contains_key(&name) => {
                self.take_over(&name, boot, applicant);
                self.note_proof(&name, tpm, proof);
                name
            }
            declared => {
                let name = self.add_booted(declared, boot, applicant, proof)?;
                self.set_proof(&name, tpm, proof);
                name
            }
        };
        self.tickets.void_ticket(mac);
        self.spend_approval(&name);
        self.boots_mut().note_stage(&name, Stage::Enrolled);
        Ok(name)
    }

    fn check_claim(
        &mut self,
        name: &NodeName,
        boot: &Booted,
        applicant: &Applicant,
    ) -> Result<Proof> {
        let is_proved = self.check_tpm(name, applicant, self.demand_on(name, &boot.image))?;
        self.check_vacant(name, boot.mac)?;
        if is_proved {
            return Ok(Proof::Tpm);
        }
        let proof = self.proof_without_tpm(name)?;
        let record = self.tables.nodes.get(&**name);
        let identifiers = &applicant.measured.identifiers;
        let is_same = record.is_none_or(|record| record.identifiers.is_same_machine(identifiers));
        match is_same || proof == Proof::ApprovedBoot {
            true => Ok(proof),
            false => Err(needs_approval(
                name,
                "its serial number, its mainboard or most of its NICs have changed",
            )),
        }
    }

    fn take_over(&mut self, name: &NodeName, boot: Booted, applicant: Applicant) {
        let message = format!("{name} booted {} and enrolled with a new key", boot.image);
        if self.inventory[name].booted.as_ref().is_none_or(|last| last.image != boot.image) {
            self.inventory.get_mut(name).expect("read above").is_reimaged = true;
        }
        self.edit_node(name, |record| {
            record.key = applicant.key;
            record.booted = Some(boot);
        });
        self.observe(name, applicant.measured);
        self.accept_if_due(name);
        self.record(Event::new("node.reenrolled", message).on(&[name]));
    }

    fn add_booted(
        &mut self,
        declared: Option<NodeName>,
        boot: Booted,
        applicant: Applicant,
        proof: Proof,
    ) -> Result<NodeName> {
        let doubt = Self::doubt_about(&applicant, proof);
        let admitted = (declared.is_some() || self.network()?.open_admission) && doubt.is_none();
        let pending = || self.inventory.values().filter(|node| !node.admitted).count();
        if !admitted && pending() >= MAX_PENDING_NODES {
            return Err(Error::Denied(format!("{MAX_PENDING_NODES} nodes await approval already")));
        }
        let Applicant { key, measured, peer, .. } = applicant;
        let name = declared.unwrap_or_else(|| self.choose_name(&measured));
        let message = format!(
            "{name} booted {} from {} and {}{}: {}",
            boot.image,
            boot.mac,
            if admitted { "enrolled" } else { "waits for `muster node approve`" },
            doubt.map(|why| format!(", as {why}")).unwrap_or_default(),
            measured.hardware.summary()
        );
        let (enrolled, peer, booted) = (clock::now(), Some(peer), Some(boot));
        let record = NodeRecord { key, admitted, enrolled, peer, booted, ..NodeRecord::default() };
        self.add_node(&name, record, measured);
        self.record(Event::new("node.enrolled", message).on(&[&name]));
        Ok(name)
    }
}

fn needs_approval(name: &NodeName, why: &str) -> Error {
    Error::Denied(format!("{why}: run `muster boot approve {name}` if this is that machine"))
}
