//! Tokens, keys and secrets.

use std::{sync::Arc, time::Duration};

use muster_model::{
    names::{FileName, Name, NodeName},
    resources::suggestion,
};
use muster_proto::{credential::Credential, v1::*};
use serde_json::Value;

use super::{Caller, done};
use crate::{
    clock::{self, rfc3339},
    control::Control,
    error::{Error, Result},
    state::{
        State,
        credentials::{Scope, TokenBounds},
        events::{self, MUSTER},
    },
};

const MAX_LIFE_SECONDS: u64 = 10 * 366 * 86_400;
const MAX_SECRET_BYTES: usize = 64 * 1024;

fn record(state: &mut State, caller: &Caller, action: &str, message: String) -> Result<Done> {
    state.record(events::Event::new(action, &message).by(&caller.name));
    done(message)
}

fn shown_once(control: &Control, credential: &Credential) -> NewCredential {
    let (id, server) = (credential.id.clone(), control.endpoint.clone());
    NewCredential { id, credential: credential.expose(), server }
}

pub async fn create_token(
    control: &Arc<Control>,
    caller: Caller,
    request: CreateTokenRequest,
) -> Result<NewCredential> {
    let CreateTokenRequest { ttl_seconds, uses, names, labels, project } = request;
    if !(1..=MAX_LIFE_SECONDS).contains(&ttl_seconds) || uses == Some(0) {
        return Err(Error::Invalid(
            "a token lasts from 1s to 10 years, and has at least 1 use".into(),
        ));
    }
    let names = names.as_deref().map(plain_hostlist).transpose()?;
    let project = project.map(|project| project.parse()).transpose()?;
    super::nodes::check_labels(&labels)?;
    let bounds = TokenBounds { names, labels, project };
    let created = control.hub.write(move |state| {
        bounds.project.iter().try_for_each(|project| check_project(state, project))?;
        let (expires, bound) = (clock::now().plus_seconds(ttl_seconds), bounds.describe());
        let token = state.create_token(expires, uses, bounds, &caller.name);
        let life = humantime::format_duration(Duration::from_secs(ttl_seconds));
        let bound = bound.map(|bound| format!(", for {bound}")).unwrap_or_default();
        record(state, &caller, "token.created", format!("token {} lasts {life}{bound}", token.id))?;
        Ok(token)
    });
    Ok(shown_once(control, &created.await?))
}

/// The nodes need not exist yet, so there is nothing for a selector to select.
fn plain_hostlist(list: &str) -> Result<String> {
    let names = muster_hostlist::expand(list);
    let names = names.map_err(|why| Error::Invalid(format!("names: {why}")))?;
    if names.is_empty() {
        return Err(Error::Invalid("names: give at least one".into()));
    }
    let names = names.iter().map(|name| name.parse::<NodeName>());
    Ok(muster_hostlist::fold(names.collect::<Result<Vec<_>, _>>()?))
}

fn check_project(state: &State, project: &Name) -> Result<()> {
    let projects = &state.intent.resources.projects;
    if projects.contains_key(&**project) {
        return Ok(());
    }
    let advice = suggestion(project, projects.keys());
    Err(Error::NotFound(format!("there is no project {project}{advice}")))
}

pub fn list_tokens(state: &State, _: &Caller, _: ListTokensRequest) -> Result<TokenList> {
    let tokens = state.tokens().iter().map(|(id, token)| Token {
        id: id.clone(),
        state: token.state(clock::now()).to_owned(),
        expires: rfc3339(token.expires),
        used: token.used,
        uses: token.uses,
        created_by: token.created_by.clone(),
        names: token.bounds.names.clone(),
        labels: token.bounds.labels.clone(),
        project: token.bounds.project.as_ref().map(Name::to_string),
    });
    let mut tokens: Vec<_> = tokens.collect();
    tokens.sort_by(|a, b| a.expires.cmp(&b.expires));
    Ok(TokenList { tokens })
}

/// People paste the whole credential where its id is asked for, and it must not be echoed.
fn id_of(text: String) -> String {
    text.parse::<Credential>().map_or(text, |credential| credential.id)
}

pub fn revoke_token(
    state: &mut State,
    caller: &Caller,
    request: RevokeTokenRequest,
) -> Result<Done> {
    let id = id_of(request.id);
    let missing = || Error::NotFound("no token has that id; see `muster token list`".to_owned());
    if !state.revoke_token(&id) {
        return Err(missing());
    }
    record(state, caller, "token.revoked", format!("token {id} is revoked"))
}

pub async fn create_key(
    control: &Arc<Control>,
    caller: Caller,
    request: CreateKeyRequest,
) -> Result<NewCredential> {
    let name: FileName = request.name.parse()?;
    let scope = match (request.admin, request.operator, request.viewer, &*request.project) {
        (true, false, false, "") => Scope::Admin,
        (false, true, false, "") => Scope::Operator,
        (false, false, true, "") => Scope::Viewer,
        (false, false, false, project) if !project.is_empty() => Scope::Project(project.parse()?),
        _ => {
            let rule = "a key is for one of a project, a viewer, an operator or an admin";
            return Err(Error::Invalid(rule.to_owned()));
        }
    };
    if request.ttl_seconds.is_some_and(|seconds| !(1..=MAX_LIFE_SECONDS).contains(&seconds)) {
        return Err(Error::Invalid("a key that expires lasts from 1s to 10 years".to_owned()));
    }
    let expires = request.ttl_seconds.map(|seconds| clock::now().plus_seconds(seconds));
    let created = control.hub.write(move |state| {
        let is_reserved = [MUSTER, events::GIT].contains(&&*name);
        if is_reserved || state.keys().values().any(|key| key.name == *name) {
            return Err(Error::Exists(format!("the name {name} is taken")));
        }
        let role = match &scope {
            Scope::Project(project) => {
                check_project(state, project)?;
                format!("a member of {project}")
            }
            Scope::Operator => "an operator".to_owned(),
            Scope::Viewer => "a viewer".to_owned(),
            _ => "an admin".to_owned(),
        };
        let until = expires.map(|time| format!(" until {}", rfc3339(time))).unwrap_or_default();
        record(state, &caller, "key.created", format!("{name} is {role}{until}"))?;
        Ok(state.create_key(&name, scope, expires))
    });
    Ok(shown_once(control, &created.await?))
}

pub fn list_keys(state: &State, _: &Caller, _: ListKeysRequest) -> Result<KeyList> {
    let keys = state.keys().iter().map(|(id, key)| {
        let (role, project, cluster) = match &key.scope {
            Scope::Admin => ("admin", None, None),
            Scope::Operator => ("operator", None, None),
            Scope::Viewer => ("viewer", None, None),
            Scope::Project(project) => ("member", Some(project.to_string()), None),
            Scope::Cluster(cluster) => ("cluster", None, Some(cluster.to_string())),
        };
        Key {
            id: id.clone(),
            name: key.name.clone(),
            role: role.to_owned(),
            project,
            cluster,
            created: rfc3339(key.created),
            expires: key.expires.map(rfc3339),
            expired: key.has_expired(),
        }
    });
    let mut keys: Vec<_> = keys.collect();
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(KeyList { keys })
}

pub fn revoke_key(state: &mut State, caller: &Caller, request: RevokeKeyRequest) -> Result<Done> {
    let wanted = id_of(request.key);
    let found = state.keys().iter().filter(|(id, key)| **id == wanted || key.name == wanted);
    let (id, key) = match found.collect::<Vec<_>>()[..] {
        [(id, key)] => (id.clone(), key.clone()),
        [] => {
            return Err(Error::NotFound(
                "no key has that name or id; see `muster key list`".into(),
            ));
        }
        _ => return Err(Error::Invalid(format!("several keys are called {wanted}: give the id"))),
    };
    state.revoke_key(&id);
    if let Scope::Cluster(cluster) = &key.scope {
        state.renew_cluster_key(cluster);
    }
    record(state, caller, "key.revoked", format!("the key of {} is revoked", key.name))
}

pub fn set_secret(state: &mut State, caller: &Caller, request: SetSecretRequest) -> Result<Done> {
    let name: FileName = request.name.parse()?;
    if !(1..=MAX_SECRET_BYTES).contains(&request.value.len()) || request.value.contains('\0') {
        let rule = format!("a secret is text of 1 to {MAX_SECRET_BYTES} bytes, without NUL");
        return Err(Error::Invalid(rule));
    }
    let owner = state.secrets().get(&*name).and_then(|secret| secret.cluster.clone());
    state.set_secret(&name, &request.value, owner);
    state.reissue_files_of(&name);
    record(state, caller, "secret.set", format!("secret {name} is stored"))
}

pub fn list_secrets(state: &State, _: &Caller, _: ListSecretsRequest) -> Result<SecretList> {
    let secrets = state.secrets().iter().map(|(name, secret)| Secret {
        name: name.clone(),
        changed: rfc3339(secret.changed),
        cluster: secret.cluster.as_ref().map(Name::to_string),
    });
    Ok(SecretList { secrets: secrets.collect() })
}

/// Every key that refers to a secret is called `secret` or ends in `_secret`.
fn refers_to(value: &Value, secret: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| refers_to(item, secret)),
        Value::Object(keys) => (keys.iter()).any(|(key, value)| {
            key.ends_with("secret") && value == secret || refers_to(value, secret)
        }),
        _ => false,
    }
}

pub fn delete_secret(
    state: &mut State,
    caller: &Caller,
    request: DeleteSecretRequest,
) -> Result<Done> {
    let name = request.name;
    state.secret(&name)?;
    let uses = |resource: &_| serde_json::to_value(resource).is_ok_and(|it| refers_to(&it, &name));
    if let Some(user) = state.intent.resources.iter().find(uses) {
        return Err(Error::Conflict(format!("{} uses the secret {name}", user.id())));
    }
    if let Some(cluster) = state.database_user(&name) {
        return Err(Error::Conflict(format!("the accounting of {cluster} uses the secret {name}")));
    }
    state.check_no_file_holds(&name)?;
    state.delete_secret(&name);
    record(state, caller, "secret.deleted", format!("secret {name} is deleted"))
}
