//! What a site adds to the base image.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use muster_model::names::{Name, PlainPath};
use serde::{Deserialize, Serialize};

use super::{module_signing::Signer, root_layer::LEFT_OUT, signing_key};

const MAX_RECIPE_BYTES: u64 = 1 << 20;
pub(super) const MAX_KEY_BYTES: u64 = 1 << 20;
const MAX_FILE_BYTES: u64 = 1 << 30;

/// The name and text of each recipe that comes with Muster.
pub const BUILT_IN_RECIPES: [(&str, &str); 3] = [
    ("base", include_str!("../../../../../images/recipes/base.yaml")),
    ("nvidia", include_str!("../../../../../images/recipes/nvidia.yaml")),
    ("nvidia-debian", include_str!("../../../../../images/recipes/nvidia-debian.yaml")),
];

pub fn built_in_recipe(name: &str) -> Option<&'static str> {
    BUILT_IN_RECIPES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub name: Name,
    #[serde(default = "default_suite")]
    pub(super) suite: AptWord,
    pub(super) mirror: Option<AptUrl>,
    #[serde(default = "default_components")]
    pub(super) components: Vec<AptWord>,
    #[serde(default)]
    pub(super) sources: Vec<Source>,
    #[serde(default)]
    pub(super) pins: Vec<Pin>,
    #[serde(default)]
    pub(super) packages: Vec<AptWord>,
    /// Installed if a source has them.
    #[serde(default)]
    pub(super) optional_packages: Vec<PackageName>,
    #[serde(default)]
    pub(super) files: Vec<File>,
    #[serde(default)]
    pub(super) script: String,
    #[serde(default)]
    pub(super) kernel_args: Vec<KernelArg>,
    module_signing: Option<ModuleSigning>,
    /// Where relative paths start.
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    url: AptUrl,
    suite: AptWord,
    #[serde(default)]
    components: Vec<AptWord>,
    /// An ASCII-armoured OpenPGP key.
    key: Option<PathBuf>,
    key_url: Option<AptUrl>,
    fingerprint: Option<Fingerprint>,
}

/// The site's key for the modules that DKMS builds.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModuleSigning {
    key: PathBuf,
    certificate: PathBuf,
}

/// Allows these packages in this version and in no other.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pin {
    packages: Vec<AptGlob>,
    version: AptGlob,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub path: PlainPath,
    content: Option<String>,
    from: Option<PathBuf>,
    /// In octal.
    mode: Option<String>,
}

macro_rules! recipe_text {
    ($(#[$doc:meta])* $type:ident, $rule:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let is_valid: fn(&str) -> bool = $is_valid;
                is_valid(&text).then_some(Self(text)).ok_or($rule.into())
            }
        }

        impl std::borrow::Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    (1..=255).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

recipe_text!(
    /// A package, suite or component.
    AptWord,
    "give one package, suite or component, in letters, digits and '+-._~:=/'",
    |text| is_made_of(text, "+-._~:=/")
);

recipe_text!(PackageName, "give one package's name, in letters, digits and '+-.'", |text| {
    is_made_of(text, "+-.")
});

recipe_text!(
    AptGlob,
    "give one package or version, in letters, digits, '+-._~:' and the wildcard '*'",
    |text| is_made_of(text, "+-._~:*") && text != "*"
);

recipe_text!(
    /// Of an OpenPGP key.
    Fingerprint,
    "give the key's whole fingerprint: 40 hexadecimal digits with no spaces",
    |text| text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit())
);

recipe_text!(
    AptUrl,
    "give a URL with no user, password or query, as anyone who downloads the image can read it",
    |text| is_made_of(text, "+-._~:/%") && text.contains(":/")
);

recipe_text!(
    /// One word of the kernel's command line, which iPXE passes on as it is.
    KernelArg,
    "give one kernel argument, in letters, digits and '+-._~:=/,@'",
    |text| is_made_of(text, "+-._~:=/,@")
);

fn default_suite() -> AptWord {
    AptWord("trixie".into())
}

fn default_components() -> Vec<AptWord> {
    vec![AptWord("main".into())]
}

impl Recipe {
    /// Reads a built-in recipe by its name, or a file.
    pub fn load(recipe: &Path) -> Result<Self> {
        let text = match recipe.to_str().and_then(built_in_recipe) {
            Some(text) => text.into(),
            None => read(recipe, MAX_RECIPE_BYTES)
                .context("give base, nvidia, nvidia-debian or a recipe file")?,
        };
        let parse = || {
            let parsed: Self = serde_saphyr::from_slice(&text)?;
            let parsed = Self { folder: recipe.parent().unwrap_or(recipe).into(), ..parsed };
            for source in &parsed.sources {
                source.check()?;
                parsed.key_file_of(source)?;
            }
            let is_empty = |pin: &Pin| pin.packages.is_empty();
            ensure!(!parsed.pins.iter().any(is_empty), "a pin names no package");
            let module_key = parsed.module_key().context("module_signing")?;
            for file in &parsed.files {
                let is_left_out =
                    LEFT_OUT.lines().any(|it| file.path.strip_prefix('/') == Some(it));
                ensure!(
                    !is_left_out,
                    "file {} is left out of every image: put it in a profile's `files`, or for a \
                     mount give a systemd unit",
                    file.path
                );
                file.mode()?;
                ensure!(
                    Some(parsed.content_of(file)?) != module_key,
                    "file {} is the private key of `module_signing`, and anyone on the \
                     provisioning subnet can download an image",
                    file.path
                );
            }
            anyhow::Ok(parsed)
        };
        parse().with_context(|| format!("recipe {}", recipe.display()))
    }

    fn module_key(&self) -> Result<Option<Vec<u8>>> {
        let signing = self.module_signing.as_ref();
        signing.map(|signing| read(&self.folder.join(&signing.key), MAX_KEY_BYTES)).transpose()
    }

    pub(super) fn signer(&self) -> Result<Option<Signer>> {
        let Some(ModuleSigning { key, certificate }) = &self.module_signing else {
            return Ok(None);
        };
        let signer = Signer::new(&self.folder.join(key), &self.folder.join(certificate));
        signer.context("module_signing").map(Some)
    }

    /// The extra sources in apt's deb822 form. Each key is trusted for its own source alone.
    pub(super) fn apt_sources(&self, scratch: &Path) -> Result<String> {
        let mut text = String::new();
        for source in &self.sources {
            let Source { url, suite, components, .. } = source;
            text += &format!("Types: deb\nURIs: {url}\nSuites: {suite}\n");
            if !components.is_empty() {
                text += &format!("Components: {}\n", components.join(" "));
            }
            let key = self.key_of(source, scratch).with_context(|| format!("the key of {url}"))?;
            if let Some(armour) = key {
                text += "Signed-By:\n";
                for line in armour.trim().lines() {
                    text += &format!(" {}\n", if line.trim().is_empty() { "." } else { line });
                }
            }
            text += "\n";
        }
        Ok(text)
    }

    fn key_of(&self, source: &Source, scratch: &Path) -> Result<Option<String>> {
        let key = match (&source.key_url, self.key_file_of(source)?) {
            (Some(url), _) => signing_key::download(url, scratch)?,
            (None, Some(armour)) => armour.into_bytes(),
            (None, None) => return Ok(None),
        };
        match &source.fingerprint {
            Some(expected) => signing_key::verify(&key, expected, scratch).map(Some),
            None => Ok(Some(String::from_utf8(key)?)),
        }
    }

    pub(super) fn key_file_of(&self, source: &Source) -> Result<Option<String>> {
        let Some(key) = &source.key else { return Ok(None) };
        let armour = read(&self.folder.join(key), MAX_KEY_BYTES)?;
        let armour = String::from_utf8_lossy(&armour);
        ensure!(
            armour.contains("-----BEGIN PGP PUBLIC KEY BLOCK-----"),
            "{} is not an armoured public key; make one with `gpg --export --armor`",
            key.display()
        );
        Ok(Some(armour.into_owned()))
    }

    /// The pins as apt's preferences, of which the first that matches a version counts.
    pub(super) fn apt_preferences(&self) -> String {
        let mut text = String::new();
        for Pin { packages, version } in &self.pins {
            let packages = packages.join(" ");
            text += &format!("Package: {packages}\nPin: version {version}\nPin-Priority: 1000\n\n");
            text += &format!("Package: {packages}\nPin: version *\nPin-Priority: -1\n\n");
        }
        text
    }

    pub(super) fn content_of(&self, file: &File) -> Result<Vec<u8>> {
        match (&file.content, &file.from) {
            (Some(content), None) => Ok(content.clone().into()),
            (None, Some(from)) => read(&self.folder.join(from), MAX_FILE_BYTES),
            _ => bail!("file {}: give either `content` or `from`", file.path),
        }
    }
}

impl Source {
    fn check(&self) -> Result<()> {
        let url = &self.url;
        match (&self.key, &self.key_url, &self.fingerprint) {
            (Some(_), Some(_), _) => bail!("source {url}: give either `key` or `key_url`"),
            (_, Some(_), None) => bail!("source {url}: a `key_url` needs the key's `fingerprint`"),
            (None, None, Some(_)) => {
                bail!("source {url}: a `fingerprint` needs `key` or `key_url`")
            }
            _ => Ok(()),
        }
    }
}

impl File {
    pub fn mode(&self) -> Result<u32> {
        let mode = u32::from_str_radix(self.mode.as_deref().unwrap_or("644"), 8).ok();
        mode.filter(|mode| *mode <= 0o7777)
            .with_context(|| format!("file {}: give `mode` in octal, such as \"0755\"", self.path))
    }
}

pub(super) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = fs::metadata(path).with_context(|| format!("read {}", path.display()))?;
    let fits = file.is_file() && file.len() <= limit;
    ensure!(fits, "{} must be a file of at most {} MiB", path.display(), limit >> 20);
    fs::read(path).with_context(|| format!("read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Recipe> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("site.yaml"), text)?;
        let recipe = Recipe::load(&folder.path().join("site.yaml"))?;
        Ok(Recipe { folder: PathBuf::new(), ..recipe })
    }

    #[test]
    fn a_recipe_saved_on_windows_is_the_same_recipe() {
        for (name, text) in BUILT_IN_RECIPES {
            let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(load(&saved).unwrap(), Recipe::load(Path::new(name)).unwrap());
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("pakages: [vim]", "pakages"),
            ("packages: [--allow-unauthenticated]", "line 2"),
            ("kernel_args: ['quiet || shell']", "one kernel argument"),
            ("mirror: https://me:pw@mirror.example.org/debian", "no user, password"),
            ("files: [{path: /etc/../x, content: a}]", "not a valid path"),
            ("files: [{path: /etc/fstab, content: a}]", "left out of every image"),
            ("files: [{path: /etc/x}]", "either `content` or `from`"),
            ("files: [{path: /etc/x, content: a, mode: rwx}]", "octal"),
            ("sources: [{url: 'https://example.org', suite: ./, key: site.yaml}]", "armoured"),
            ("sources: [{url: 'https://a', suite: ./, key_url: 'https://a/k'}]", "`fingerprint`"),
            (
                "sources: [{url: 'https://a', suite: ./, fingerprint: 8793F200}]",
                "whole fingerprint",
            ),
            ("module_signing: {key: site.yaml}", "certificate"),
            ("module_signing: {key: lost.key, certificate: a}", "lost.key"),
            (
                "module_signing: {key: site.yaml, certificate: a}\nfiles: [{path: /k, from: site.yaml}]",
                "is the private key",
            ),
            ("pins: [{packages: [], version: '1.*'}]", "names no package"),
            ("optional_packages: [vim=9]", "one package's name"),
        ] {
            let error = format!("{:#}", load(&format!("name: site\n{line}\n")).unwrap_err());
            assert!(error.contains(expected) && error.contains("site.yaml"), "{line}: {error}");
        }
    }
}
