//! `muster machine import`: a sheet's rows become Machines, and its passwords stored secrets.

use std::sync::Arc;

use muster_hostlist::fold;
use muster_model::{
    machine::{Bmc, Machine, Protocol},
    resources::Resource,
};
use muster_proto::v1::{ImportMachinesRequest, ImportedMachines};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{
    columns::Column,
    sheet::{self, Entry, Sheet},
};
use crate::{
    control::Control,
    error::{Error, Result},
    operations::{
        Caller,
        resources::{Change, NewSecret},
    },
    state::{State, events::Event},
};

pub async fn run(
    control: &Arc<Control>,
    caller: Caller,
    request: ImportMachinesRequest,
) -> Result<ImportedMachines> {
    let ImportMachinesRequest { csv, protocol, ca_certificate, dry_run } = request;
    let invalid = |why: &dyn ToString| Error::Invalid(why.to_string());
    let protocol = (!protocol.is_empty()).then(|| protocol.parse::<Protocol>());
    let protocol = protocol.transpose().map_err(|why| invalid(&why))?;
    // The file goes into each Machine, which admins export.
    if let Some(pem) = &ca_certificate
        && (CertificateDer::from_pem_slice(pem.as_bytes()).is_err() || pem.contains("PRIVATE KEY"))
    {
        return Err(invalid(&"the CA file must hold certificates in PEM, and no key"));
    }
    let machines = control.hub.read(|state| Ok(state.intent.resources.machines.clone())).await?;
    let read = tokio::task::spawn_blocking(move || {
        let earlier = |name: &str| Some(machines.get(name)?.bmc.as_ref()?.protocol);
        sheet::read(&csv, &|name| protocol.or_else(|| earlier(name)).unwrap_or_default())
    });
    let sheet = read.await.map_err(anyhow::Error::from)?.map_err(|why| invalid(&why))?;
    control.hub.write(move |state| store(state, &caller, sheet, ca_certificate, dry_run)).await
}

fn store(
    state: &mut State,
    caller: &Caller,
    sheet: Sheet,
    ca: Option<String>,
    dry_run: bool,
) -> Result<ImportedMachines> {
    let mut change = Change::new(state, caller);
    let (mut resources, mut new_passwords, mut untrusted) = (Vec::new(), Vec::new(), Vec::new());
    let mut other_tpm = Vec::new();
    for Entry { mut machine, password } in sheet.entries {
        let before = state.intent.resources.machines.get(&*machine.name);
        before.into_iter().for_each(|before| keep_unlisted(&mut machine, before, &sheet.columns));
        let old = before.and_then(|before| before.bmc.as_ref());
        if let Some((bmc, password)) = machine.bmc.as_mut().zip(password) {
            if bmc.protocol == Protocol::Redfish {
                bmc.ca_certificate.clone_from(&ca);
            }
            old.into_iter().for_each(|old| keep_settings(bmc, old));
            let has_trust = bmc.certificate_sha256.is_some() || bmc.ca_certificate.is_some();
            untrusted.extend(
                (bmc.protocol == Protocol::Redfish && !has_trust).then(|| machine.name.clone()),
            );

            let (name, value) = (bmc.password_secret.to_string(), password.expose().to_owned());
            if state.secret(&name).ok().as_ref() != Some(&value) {
                new_passwords.extend(old.map(|_| machine.name.clone()));
                change.secrets.push(NewSecret { name, value, cluster: None });
            }
        }
        let pin = state.node_records().get(&*machine.name).and_then(|node| node.pin.as_ref());
        if pin.zip(machine.tpm_key.as_ref()).is_some_and(|(pin, key)| pin.tpm.key != *key) {
            other_tpm.push(machine.name.clone());
        }
        resources.push(Resource::Machine(Arc::new(machine)));
    }
    change.named = resources.iter().map(Resource::id).collect();
    let stamp = change.stamp();
    change.intent.apply(resources, &[], &stamp)?;
    let changes = change.finish(state, dry_run)?;
    if !dry_run && !new_passwords.is_empty() {
        let message = format!("the stored BMC password of {} is changed", fold(&new_passwords));
        state.record(Event::new("secret.set", message).on(&new_passwords).by(&caller.name));
    }
    Ok(ImportedMachines {
        changes: Some(changes),
        new_passwords: fold(new_passwords),
        ignored_columns: sheet.ignored_columns,
        untrusted: fold(untrusted),
        other_tpm: fold(other_tpm),
    })
}

/// An empty cell clears a value. A missing column says nothing about it.
fn keep_unlisted(new: &mut Machine, old: &Machine, columns: &[Column]) {
    if !columns.contains(&Column::Address) {
        new.address = old.address;
    }
    if !columns.contains(&Column::Rack) {
        new.rack.clone_from(&old.rack);
    }
    if !columns.contains(&Column::Labels) {
        new.labels.clone_from(&old.labels);
    }
    if !columns.contains(&Column::Console) {
        new.console = old.console;
    }
    if !columns.contains(&Column::TpmKey) {
        new.tpm_key.clone_from(&old.tpm_key);
    }
    if !columns.contains(&Column::BmcAddress) {
        new.bmc.clone_from(&old.bmc);
    }
}

/// Importing a sheet again must not undo a BMC's pin or settings.
fn keep_settings(new: &mut Bmc, old: &Bmc) {
    if (new.protocol, &new.address) != (old.protocol, &old.address) {
        return;
    }
    if new.certificate_sha256.is_none() && new.ca_certificate.is_none() {
        new.certificate_sha256.clone_from(&old.certificate_sha256);
        new.ca_certificate.clone_from(&old.ca_certificate);
    }
    new.system = new.system.take().or_else(|| old.system.clone());
    new.cipher_suite = new.cipher_suite.or(old.cipher_suite);
    new.boot_mode = new.boot_mode.or(old.boot_mode);
}
