//! Signs the modules that DKMS built with the site's key, for Secure Boot.
//!
//! This host's openssl signs them once the packages are installed. So the private key is never
//! inside the image's filesystem.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{
    kernel::{self, Kernel},
    tools::run,
    tree::Tree,
};

/// A signed module ends with its signature, this header, the signature's length and this marker.
const PKCS7_HEADER: [u8; 8] = [0, 0, 2, 0, 0, 0, 0, 0];
const MARKER: &[u8] = b"~Module signature appended~\n";

pub struct Signer {
    key: PathBuf,
    /// In PEM, and alone even if its file also holds the key.
    pub certificate: Vec<u8>,
    scratch: TempDir,
}

impl Signer {
    /// Tries the pair, so that a mistake shows before the build and not after it.
    pub fn new(key: &Path, certificate: &Path) -> Result<Self> {
        let pem = run(Command::new("openssl").args(["x509", "-in"]).arg(certificate), "openssl")
            .with_context(|| format!("{} is not a certificate", certificate.display()))?;
        let scratch = tempfile::tempdir()?;
        fs::write(scratch.path().join("certificate"), &pem)?;
        let signer = Self { key: std::path::absolute(key)?, certificate: pem, scratch };
        signer.signed(b"trial").with_context(|| {
            format!(
                "cannot sign with {}: it must be the private key of {}, with no passphrase",
                key.display(),
                certificate.display()
            )
        })?;
        Ok(signer)
    }

    pub fn sign_added_modules(&self, tree: &Tree) -> Result<()> {
        let kernel = Kernel::only_one_in(tree)?.context("the image has no kernel")?;
        let modules = kernel.added_modules(tree);
        if modules.is_empty() {
            eprintln!("warning: the recipe has `module_signing`, and builds no module to sign");
        }
        for module in modules {
            let name = module.file_name().unwrap_or_default().display();
            self.sign(&module).with_context(|| format!("sign the module {name}"))?;
            eprintln!("signed {name}");
        }
        Ok(())
    }

    fn sign(&self, module: &Path) -> Result<()> {
        let before = kernel::unpack_module(module)?;
        // DKMS has signed it with a key that it made, and that no machine knows.
        let content = split(&before).map_or(&before[..], |(content, _)| content);
        let plain = self.scratch.path().join("signed");
        fs::write(&plain, self.signed(content)?)?;
        kernel::replace_module(module, &plain)?;
        self.verify(&kernel::unpack_module(module)?)
    }

    fn signed(&self, content: &[u8]) -> Result<Vec<u8>> {
        let mut openssl = self.cms("-sign", content)?;
        openssl.args(["-md", "sha256", "-noattr", "-nocerts", "-outform", "DER"]);
        openssl.args(["-signer", "certificate", "-passin", "pass:", "-inkey"]).arg(&self.key);
        let signature = run(openssl.args(["-in", "content"]), "openssl")?;
        let length = u32::try_from(signature.len())?.to_be_bytes();
        Ok([content, &signature, &PKCS7_HEADER, &length, MARKER].concat())
    }

    fn verify(&self, module: &[u8]) -> Result<()> {
        let (content, signature) = split(module).context("it has no signature")?;
        fs::write(self.scratch.path().join("signature"), signature)?;
        let mut openssl = self.cms("-verify", content)?;
        openssl.args(["-inform", "DER", "-in", "signature", "-content", "content"]);
        // The certificate itself is what machines trust, whoever issued it.
        openssl.args(["-certfile", "certificate", "-nointern", "-noverify"]);
        openssl.stderr(std::process::Stdio::null());
        let verified = run(&mut openssl, "openssl");
        ensure!(verified.is_ok(), "its signature is not by the recipe's certificate");
        Ok(())
    }

    fn cms(&self, action: &str, content: &[u8]) -> Result<Command> {
        fs::write(self.scratch.path().join("content"), content)?;
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&self.scratch).args(["cms", action, "-binary"]);
        Ok(openssl)
    }
}

/// A signed module's content and signature.
fn split(module: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, length) = module.strip_suffix(MARKER)?.split_last_chunk()?;
    let rest = rest.strip_suffix(&PKCS7_HEADER)?;
    Some(rest.split_at(rest.len().checked_sub(u32::from_be_bytes(*length) as usize)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer(folder: &Path, name: &str) -> Signer {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let file = folder.join(name);
        fs::write(&file, made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
        Signer::new(&file, &file).unwrap()
    }

    #[test]
    fn a_new_signature_replaces_the_old_one_and_holds_only_for_its_key_and_content() {
        let folder = tempfile::tempdir().unwrap();
        let [dkms, site] = ["dkms", "site"].map(|name| signer(folder.path(), name));
        assert!(!String::from_utf8_lossy(&site.certificate).contains("PRIVATE"));
        let module = folder.path().join("a.ko");
        fs::write(&module, dkms.signed(b"code\r\n\0").unwrap()).unwrap();
        site.sign(&module).unwrap();

        let mut signed = fs::read(&module).unwrap();
        assert_eq!(split(&signed).unwrap().0, b"code\r\n\0");
        assert!(site.verify(&signed).is_ok() && dkms.verify(&signed).is_err());
        signed[0] ^= 1;
        assert!(site.verify(&signed).is_err());
    }
}
