//! A profile's files whose content is a secret. Only an assignment ever holds that content.

use std::sync::Arc;

use muster_plan::{
    intent::{Deployment, Intent},
    resources::{ExtraFile, FileContent},
};

use super::State;
use crate::error::{Error, Result};

fn holds(files: &[ExtraFile], secret: &str) -> bool {
    files.iter().filter_map(ExtraFile::secret).any(|name| **name == *secret)
}

impl State {
    pub(super) fn file_content(&self, file: &ExtraFile) -> Result<String> {
        let text = match &file.content {
            FileContent::Text(text) => return Ok(text.clone()),
            FileContent::Secret(reference) => self.secret(&reference.secret)?,
        };
        // `muster secret set` drops the last line end, which a key or a config needs.
        Ok(if text.contains('\n') && !text.ends_with('\n') { text + "\n" } else { text })
    }

    /// Refuses an intent whose changed profiles or clusters may not have the secrets that they name.
    pub fn check_secret_files(&self, intent: &Intent) -> Result<()> {
        for (name, profile) in &intent.resources.profiles {
            if self.intent.resources.profiles.get(name) != Some(profile) {
                let checked = self.have_secrets(&profile.files);
                checked.map_err(|why| Error::Invalid(format!("Profile {name}: {why}")))?;
            }
        }
        for (name, deployment) in &intent.deployments {
            if deployment.deletion.is_none()
                && self.intent.deployments.get(name) != Some(deployment)
            {
                // In this order, so that a member cannot find out which secrets exist.
                are_the_profiles_own(intent, deployment)
                    .and_then(|()| self.have_secrets(&deployment.profile.files))
                    .map_err(|why| Error::Invalid(format!("Cluster {name}: {why}")))?;
            }
        }
        Ok(())
    }

    fn have_secrets(&self, files: &[ExtraFile]) -> Result<(), String> {
        for file in files {
            let Some(name) = file.secret() else { continue };
            self.secret(name).map_err(|why| format!("files: {}: {why}", file.path))?;
            if let Some(cluster) = &self.tables.secrets[&**name].cluster {
                return Err(format!(
                    "files: {}: the secret {name} is an input of {cluster}, and goes with it",
                    file.path
                ));
            }
        }
        Ok(())
    }

    /// A cluster may run an older version of its profile, or still be on its way from one.
    pub fn check_no_file_holds(&self, secret: &str) -> Result<()> {
        for (name, deployment) in &self.intent.deployments {
            let planned = self.plan.clusters.get(name).is_some_and(|cluster| {
                cluster.blueprints().any(|blueprint| holds(&blueprint.files, secret))
                    || cluster.profile.as_ref().is_some_and(|profile| holds(&profile.files, secret))
            });
            if planned || holds(&deployment.profile.files, secret) {
                return Err(Error::Conflict(format!("a file of {name} uses the secret {secret}")));
            }
        }
        Ok(())
    }

    /// Makes a secret's new value a change of each cluster that has it in a file.
    pub fn reissue_files_of(&mut self, secret: &str) {
        let changed = self.tables.secrets.get(secret).map(|secret| secret.changed);
        let mut intent = self.intent.clone();
        let deployments = intent.deployments.values_mut();
        for deployment in deployments.filter(|deployment| holds(&deployment.profile.files, secret))
        {
            let files = &mut Arc::make_mut(&mut Arc::make_mut(deployment).profile).files;
            for file in
                files.iter_mut().filter(|file| file.secret().is_some_and(|name| **name == *secret))
            {
                *file = file.with_secret_changed(changed);
            }
        }
        if intent != self.intent {
            self.set_intent(intent);
        }
    }
}

/// An input could otherwise name any secret, or put one where its member can read it.
fn are_the_profiles_own(intent: &Intent, deployment: &Deployment) -> Result<(), String> {
    let revision = deployment.current();
    let (_, template) = intent.profile(&revision.spec.profile, Some(revision.profile_version))?;
    for file in deployment.profile.files.iter().filter(|file| file.secret().is_some()) {
        let unmarked = file.with_secret_changed(None);
        if !template.files.iter().any(|own| own.with_secret_changed(None) == unmarked) {
            return Err(format!(
                "files: {}: an input can neither add nor change a file that holds a secret",
                file.path
            ));
        }
    }
    Ok(())
}
