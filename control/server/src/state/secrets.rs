//! Secrets that people store by name, and those that Muster makes for each cluster.

use std::collections::BTreeMap;

use muster_model::{names::Name, units::Timestamp};
use sha_crypt::{PasswordHasher, ShaCrypt};
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};

use super::{State, credentials::Scope};
pub use crate::store::records::credentials::{ClusterSecrets, Secret};
use crate::{
    clock,
    error::{Error, Result},
    vault::{Sealed, random},
};

impl State {
    pub fn secrets(&self) -> &BTreeMap<String, Secret> {
        &self.tables.secrets
    }

    pub fn delete_secret(&mut self, name: &str) {
        self.tables.secrets.remove(name);
    }

    pub fn cluster_secrets(&self, cluster: &Name) -> &ClusterSecrets {
        &self.tables.cluster_secrets[&**cluster]
    }

    pub fn secret(&self, name: &str) -> Result<String> {
        self.secret_as_of(name, None)
    }

    /// The value that was set at that time. An adopted cluster may name one that this store never
    /// had, and gets the present one.
    pub(super) fn secret_as_of(&self, name: &str, changed: Option<Timestamp>) -> Result<String> {
        if self.tables.secrets.is_quarantined(name) {
            return Err(Error::Conflict(format!(
                "the secret {name} is quarantined: see `muster doctor` on the server"
            )));
        }
        let secret = self.tables.secrets.get(name).ok_or_else(|| {
            Error::NotFound(format!("there is no secret {name}; `muster secret set` stores one"))
        })?;
        let earlier = secret.earlier.iter().find(|(set_at, _)| Some(*set_at) == changed);
        Ok(self.vault.unseal(earlier.map_or(&secret.value, |(_, value)| value))?)
    }

    pub fn set_secret(&mut self, name: &str, value: &str, cluster: Option<Name>) {
        let mut changed = clock::now();
        let mut earlier = Vec::new();
        if let Some(old) = self.tables.secrets.get(name) {
            // The time tells the values apart, whatever the clock does.
            changed = changed.max(Timestamp(old.changed.0 + 1));
            earlier.clone_from(&old.earlier);
            earlier.push((old.changed, old.value.clone()));
            earlier.retain(|(set_at, _)| self.may_need_value(name, *set_at));
        }
        let secret = Secret { value: self.vault.seal(value), changed, cluster, earlier };
        self.tables.secrets.insert(name, secret);
    }

    /// Gives each new cluster its secrets, and drops what belonged to a cluster or project that is
    /// gone, so that a later one of the same name inherits nothing.
    pub(super) fn settle_cluster_secrets(&mut self) {
        let (intent, tables) = (&self.intent, &mut self.tables);
        let exists = |cluster: &Name| intent.deployments.contains_key(cluster);
        tables.cluster_secrets.retain(|name, _| tables.deployments.contains_key(name));
        tables.secrets.retain(|_, secret| secret.cluster.as_ref().is_none_or(exists));
        let has_project = |project: &Name| intent.resources.projects.contains_key(&**project);
        tables.tokens.retain(|_, token| token.bounds.project.as_ref().is_none_or(has_project));
        tables.keys.retain(|_, key| match &key.scope {
            Scope::Admin | Scope::Operator | Scope::Viewer => true,
            Scope::Project(project) => has_project(project),
            Scope::Cluster(cluster) => exists(cluster),
        });
        let is_new = |name: &&Name| !tables.cluster_secrets.contains_key(&***name);
        let auth_domain = |name| intent.deployments[name].current().spec.auth_domain.clone();
        let new = intent.deployments.keys().filter(is_new);
        // Sorted, so that a cluster comes after the one whose munge key it takes.
        let mut new: Vec<_> = new.map(|name| (auth_domain(name), name.clone())).collect();
        new.sort();
        for (auth_domain, name) in new {
            let mut secrets = self.generate_cluster_secrets(&name);
            if let Some(home) = auth_domain {
                secrets.munge_key = self.tables.cluster_secrets[&*home].munge_key.clone();
            }
            self.tables.cluster_secrets.insert(&name, secrets);
        }
    }

    /// The running daemons of an adopted cluster know no other.
    pub fn set_munge_key(&mut self, cluster: &Name, key: &str) {
        let sealed = self.vault.seal(key);
        self.tables.cluster_secrets.edit(cluster).expect("every cluster has them").munge_key =
            sealed;
    }

    /// Puts a new key in the cluster's outputs, in place of a revoked one.
    pub fn renew_cluster_key(&mut self, cluster: &Name) {
        let key = self.create_cluster_key(cluster);
        self.tables.cluster_secrets.edit(cluster).expect("its key existed").api_key = key;
    }

    fn create_cluster_key(&mut self, cluster: &Name) -> Sealed {
        let key =
            self.create_key(&format!("cluster/{cluster}"), Scope::Cluster(cluster.clone()), None);
        self.vault.seal(&key.expose())
    }

    fn generate_cluster_secrets(&mut self, cluster: &Name) -> ClusterSecrets {
        const ENCODES: &str = "a fresh key can be written out";
        let mut key = PrivateKey::from(Ed25519Keypair::from_seed(&random()));
        key.set_comment(format!("muster-{cluster}"));
        let password = hex::encode(random::<12>());
        // crypt(3) takes 16 characters of salt. The crate's own is longer, and then never matches.
        let hash =
            ShaCrypt::default().hash_password_with_salt(password.as_bytes(), &random::<12>());
        let hash = hash.expect(ENCODES);
        ClusterSecrets {
            munge_key: self.vault.seal(&hex::encode(random::<64>())),
            private_key: self.vault.seal(&key.to_openssh(LineEnding::LF).expect(ENCODES)),
            public_key: key.public_key().to_openssh().expect(ENCODES),
            password: self.vault.seal(&password),
            password_hash: self.vault.seal(hash.as_str()),
            api_key: self.create_cluster_key(cluster),
        }
    }
}
