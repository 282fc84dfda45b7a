//! The server's settings in a TOML file. Each key is a flag of `muster serve`, and counts only if
//! the command line and the environment leave that flag out.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs,
    net::SocketAddr,
    path::{self, Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgMatches, CommandFactory, ValueEnum, parser::ValueSource};
use muster_model::resources::suggestion;
use muster_server::{
    files::Text,
    settings::{
        Settings, Url, certificate_life,
        console::{self, origin},
        git,
        monitoring::{self, LogFormat},
    },
    state_dir::DEFAULT_STATE_DIR,
    store::{location::DatabaseArgs, sqlite},
};
use toml::{Spanned, Value};

const PACKAGED: &str = "/etc/muster/server.toml";
const MAX_BYTES: usize = 1 << 20;

/// No error quotes a value, which may hold a password. Those of serde would.
#[derive(Default)]
pub struct SettingsFile {
    /// By key: the value, and where it stands.
    values: BTreeMap<String, (String, String)>,
}

impl SettingsFile {
    /// Empty unless the subcommand takes `--settings`.
    pub fn find(mut program: &clap::Command, mut given: &ArgMatches) -> Result<Self> {
        while let Some((name, inner)) = given.subcommand() {
            program = program.find_subcommand(name).context("no such subcommand")?;
            given = inner;
        }
        if program.get_arguments().all(|arg| arg.get_id() != "settings") {
            return Ok(Self::default());
        }
        let is_given = |key: &str| {
            given.ids().any(|id| id == key)
                && given.value_source(key) != Some(ValueSource::DefaultValue)
        };
        let name = program.get_name();
        let config = given.try_get_one::<PathBuf>("config").ok().flatten();
        if name == "serve" && config.is_some() {
            let is_typed = given.value_source("config") == Some(ValueSource::CommandLine);
            ensure!(
                !is_typed,
                "--config is for clients: give the server's settings with --settings"
            );
        }
        // An admin.toml tells which control plane is meant, if it lies in its state directory.
        let meant =
            config.and_then(|config| Some(path::absolute(config).ok()?.parent()?.to_owned()));
        let meant = meant
            .filter(|dir| !["serve", "restore"].contains(&name) && dir.join(sqlite::FILE).exists());
        let mut file = match (given.get_one::<PathBuf>("settings"), meant) {
            (Some(path), _) => Self::read(path)?,
            _ if is_given("state_dir") => Self::default(),
            (None, Some(dir)) if dir != Path::new(DEFAULT_STATE_DIR) => {
                let value = (dir.display().to_string(), "--config".to_owned());
                Self { values: [("state_dir".to_owned(), value)].into() }
            }
            _ if Path::new(PACKAGED).exists() => Self::read(Path::new(PACKAGED))?,
            _ => Self::default(),
        };
        file.values.retain(|key, _| !is_given(key));
        Ok(file)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = fs::File::open(path).and_then(|file| Text::read(file, MAX_BYTES)?.exact());
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let place = |at: usize| {
            format!("{}: line {}", path.display(), text[..at].matches('\n').count() + 1)
        };
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
            let place = place(error.span().map_or(0, |span| span.start));
            anyhow!("{place}: {}. Write each setting as key = \"value\"", error.message().trim())
        })?;
        let known = keys();
        let mut values = BTreeMap::new();
        for (key, value) in table {
            let place = place(key.span().start);
            let key = key.get_ref().to_lowercase().replace('-', "_");
            ensure!(
                known.contains(&key),
                "{place}: unknown key {key:?}{}",
                suggestion(&key, &known)
            );
            let value = match value {
                Value::String(text) => text,
                Value::Table(_) | Value::Array(_) => {
                    bail!("{place}: {key}: must be a value, not a list or a [section]")
                }
                other => other.to_string(),
            };
            ensure!(!values.contains_key(&key), "{place}: {key} is set twice");
            values.insert(key, (value, place));
        }
        Ok(Self { values })
    }

    /// It names every field, so a new flag does not compile until it has a key.
    pub fn fill(&self, settings: &mut Settings) -> Result<()> {
        let Settings {
            state_dir,
            listen,
            advertise,
            hooks_dir,
            certificate_life: life,
            tpm_ca,
            webhook,
            store,
            monitoring: monitoring::Settings { metrics, log_level, log_format },
            file: _,
            console: console::Settings { http, http_url, http_certificate, http_key },
            git:
                git::Settings {
                    git_url,
                    git_branch,
                    git_path,
                    git_interval,
                    git_prune,
                    git_prune_clusters,
                },
        } = settings;
        self.fill_state_dir(state_dir)?;
        self.fill_database(store)?;
        self.set("listen", listen, SocketAddr::from_str)?;
        self.set("advertise", advertise, String::from_str)?;
        self.set("hooks_dir", hooks_dir, path)?;
        self.set("certificate_life", life, certificate_life)?;
        self.set("tpm_ca", tpm_ca, path)?;
        self.set("webhook", webhook, Url::from_str)?;
        self.set("metrics", metrics, SocketAddr::from_str)?;
        self.set("log_level", log_level, tracing::Level::from_str)?;
        if let Some((value, place)) = self.values.get("log_format") {
            *log_format = LogFormat::from_str(value, true)
                .map_err(|_| anyhow!("{place}: log_format must be one of text, json"))?;
        }
        self.set("http", http, SocketAddr::from_str)?;
        self.set("http_url", http_url, origin)?;
        self.set("http_certificate", http_certificate, path)?;
        self.set("http_key", http_key, path)?;
        self.set("git_url", git_url, String::from_str)?;
        self.set("git_branch", git_branch, String::from_str)?;
        self.set("git_path", git_path, path)?;
        self.set("git_interval", git_interval, humantime::parse_duration)?;
        self.set("git_prune", git_prune, bool::from_str)?;
        self.set("git_prune_clusters", git_prune_clusters, bool::from_str)?;
        settings.console.check()
    }

    pub fn fill_state_dir(&self, state_dir: &mut PathBuf) -> Result<()> {
        self.set("state_dir", state_dir, path)
    }

    pub fn fill_database(&self, store: &mut DatabaseArgs) -> Result<()> {
        self.set("database", &mut store.database, String::from_str)?;
        self.set("database_ca", &mut store.database_ca, path)
    }

    fn set<T, E: Display>(
        &self,
        key: &str,
        field: &mut impl From<T>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<()> {
        if let Some((value, place)) = self.values.get(key) {
            *field = parse(value).map_err(|why| anyhow!("{place}: {key}: {why}"))?.into();
        }
        Ok(())
    }
}

fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "give a path");
    Ok(text.into())
}

fn keys() -> Vec<String> {
    let flags = Settings::command();
    let keys = flags.get_arguments().map(|flag| flag.get_id().to_string());
    keys.filter(|key| key != "settings").collect()
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn settings(file: &str, flags: &[&str]) -> Result<Settings> {
        let path = tempfile::NamedTempFile::new()?;
        std::fs::write(&path, file)?;
        let program = Command::new("muster")
            .subcommand(Settings::augment_args(Command::new("serve")).name("serve"));
        let argv = ["muster", "serve", "--settings", path.path().to_str().unwrap()];
        let matches = program.clone().try_get_matches_from(argv.iter().chain(flags))?;
        let mut settings = Settings::from_arg_matches(matches.subcommand().unwrap().1)?;
        SettingsFile::find(&program, &matches)?.fill(&mut settings)?;
        Ok(settings)
    }

    #[test]
    fn the_file_supplies_only_what_the_flags_leave_out() {
        let file = "\u{feff}# ours\r\nState-Dir = '/srv/muster'\r\nlisten = '127.0.0.1:1'\r\n";
        let settings = settings(file, &["--listen", "127.0.0.1:2"]).unwrap();
        assert_eq!(settings.state_dir, Path::new("/srv/muster"));
        assert_eq!(settings.listen.port(), 2);
    }

    #[test]
    fn flags_that_need_each_other_may_come_from_both() {
        let url = ["--http-url", "https://muster.example.org"];
        assert!(settings("http = '127.0.0.1:1'", &url).unwrap().console.http_url.is_some());
        assert!(settings("", &url).err().unwrap().to_string().contains("needs --http"));
    }

    #[test]
    fn the_packaged_file_is_valid_with_every_example_in_force() {
        let packaged = include_str!("../../packaging/muster/settings");
        let lines = packaged.lines().filter(|line| !line.starts_with("# "));
        let lines: Vec<_> = lines.map(|line| line.trim_start_matches('#')).collect();
        assert!(settings(&lines.join("\n"), &[]).unwrap().store.database.is_some());
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_without_its_value() {
        for (file, expected) in [
            ("\nlisen = 'hunter2'", "line 2: unknown key \"lisen\""),
            ("listen = 'hunter2'", "line 1: listen: invalid socket address"),
            ("log_format = 'hunter2'", "line 1: log_format must be one of text, json"),
            ("\n\ndatabase = postgres://a:hunter2@b", "line 3: "),
            ("[listen]\nport = 'hunter2'", "line 1: listen: must be a value"),
        ] {
            let message = format!("{:#}", settings(file, &[]).err().unwrap());
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
