//! Join tokens and API keys. Only their hashes are kept.

use std::collections::BTreeMap;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use muster_model::{names::Name, units::Timestamp};
use muster_proto::{
    credential::{Credential, Kind},
    digest,
};

use super::State;
pub use crate::store::records::credentials::{ApiKey, JoinToken, Scope, TokenBounds};
use crate::{
    clock,
    error::{Error, Result},
};

/// Who is asking, as proved by an API key.
#[derive(Debug, Clone, PartialEq)]
pub struct Caller {
    /// Empty for the control plane's own work.
    pub key_id: String,
    pub name: String,
    pub scope: Scope,
}

impl Caller {
    /// For work that the control plane's own host asks for.
    pub fn admin(name: &str) -> Self {
        Self { key_id: String::new(), name: name.to_owned(), scope: Scope::Admin }
    }

    pub fn is_admin(&self) -> bool {
        self.scope == Scope::Admin
    }

    /// The fleet and every project's clusters.
    pub fn sees_all(&self) -> bool {
        matches!(self.scope, Scope::Admin | Scope::Operator | Scope::Viewer)
    }

    /// It holds its clusters' logins, where an operator or a viewer only looks on.
    pub fn is_tenant_or_admin(&self) -> bool {
        !matches!(self.scope, Scope::Operator | Scope::Viewer)
    }

    pub fn sees(&self, cluster: &Name, project: Option<&Name>) -> bool {
        match &self.scope {
            Scope::Admin | Scope::Operator | Scope::Viewer => true,
            Scope::Project(own) => project == Some(own),
            Scope::Cluster(own) => cluster == own,
        }
    }
}

/// The secrets are random and long, so a fast hash is enough.
fn hash(credential: &Credential) -> String {
    digest(credential.secret.as_bytes())
}

fn opens(credential: &Credential, stored_hash: &str) -> bool {
    verify_slices_are_equal(hash(credential).as_bytes(), stored_hash.as_bytes()).is_ok()
}

fn parse(text: &str, wanted: Kind) -> Result<Credential> {
    match text.parse::<Credential>() {
        Ok(credential) if credential.kind == wanted => Ok(credential),
        Ok(other) => Err(Error::Unauthenticated(format!("expected {wanted}, got {}", other.kind))),
        Err(error) => Err(Error::Unauthenticated(error.to_string())),
    }
}

impl JoinToken {
    pub fn state(&self, now: Timestamp) -> &'static str {
        if self.revoked {
            "revoked"
        } else if self.uses.is_some_and(|uses| self.used >= uses) {
            "spent"
        } else if now >= self.expires {
            "expired"
        } else {
            "valid"
        }
    }
}

impl TokenBounds {
    /// `None` for a token that admits any node.
    pub fn describe(&self) -> Option<String> {
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let project = self.project.iter().map(|project| format!("project {project}"));
        let parts = Vec::from_iter(self.names.iter().cloned().chain(labels).chain(project));
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl ApiKey {
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| clock::now() >= expires)
    }
}

impl State {
    /// By id.
    pub fn tokens(&self) -> &BTreeMap<String, JoinToken> {
        &self.tables.tokens
    }

    /// Says whether there is such a token.
    pub fn revoke_token(&mut self, id: &str) -> bool {
        self.tables.tokens.edit(id).map(|token| token.revoked = true).is_some()
    }

    /// By id.
    pub fn keys(&self) -> &BTreeMap<String, ApiKey> {
        &self.tables.keys
    }

    pub fn is_key_valid(&self, id: &str) -> bool {
        self.tables.keys.get(id).is_some_and(|key| !key.has_expired())
    }

    pub fn revoke_key(&mut self, id: &str) {
        self.tables.keys.remove(id);
    }

    pub fn create_token(
        &mut self,
        expires: Timestamp,
        uses: Option<u32>,
        bounds: TokenBounds,
        by: &str,
    ) -> Credential {
        const KEPT_AFTER_EXPIRY_SECONDS: u64 = 30 * 86_400;
        let now = clock::now();
        self.tables.tokens.retain(|_, it| now < it.expires.plus_seconds(KEPT_AFTER_EXPIRY_SECONDS));
        self.names_of_tokens.clear();
        let credential = Credential::generate(Kind::JoinToken, &self.ca_fingerprint);
        let (hash, created_by) = (hash(&credential), by.to_owned());
        let token = JoinToken { hash, expires, uses, used: 0, revoked: false, created_by, bounds };
        self.tables.tokens.insert(&credential.id, token);
        credential
    }

    /// The id of the join token, if it may admit one more node.
    pub fn check_token(&self, text: &str) -> Result<String> {
        let credential = parse(text, Kind::JoinToken)?;
        let token =
            self.tables.tokens.get(&credential.id).filter(|token| opens(&credential, &token.hash));
        match token.map_or("not valid", |token| token.state(clock::now())) {
            "valid" => Ok(credential.id),
            state => Err(Error::Unauthenticated(format!(
                "the join token is {state}; `muster token create` makes a new one"
            ))),
        }
    }

    pub fn create_key(
        &mut self,
        name: &str,
        scope: Scope,
        expires: Option<Timestamp>,
    ) -> Credential {
        let credential = Credential::generate(Kind::ApiKey, &self.ca_fingerprint);
        let (hash, name, created) = (hash(&credential), name.to_owned(), clock::now());
        self.tables.keys.insert(&credential.id, ApiKey { hash, name, scope, created, expires });
        credential
    }

    pub fn authenticate(&self, text: &str) -> Result<Caller> {
        let credential = parse(text, Kind::ApiKey)?;
        let key = self.tables.keys.get(&credential.id).filter(|key| opens(&credential, &key.hash));
        let refusal = || Error::Unauthenticated("the API key is not valid, or was revoked".into());
        let key = key.ok_or_else(refusal)?;
        if key.has_expired() {
            let why = format!("the key of {} has expired; an admin can make a new one", key.name);
            return Err(Error::Unauthenticated(why));
        }
        Ok(Caller { key_id: credential.id, name: key.name.clone(), scope: key.scope.clone() })
    }
}
