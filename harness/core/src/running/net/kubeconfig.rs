//! The kubeconfig of a cluster that towtank has started.

use std::{fs, io::Write, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use towtank_runtime::{
    json::{Value, items, json},
    yaml,
};

use crate::error::{Error, Result};

/// The name of the cluster, the user and the context, and of the extension that marks the file as ours.
pub(crate) const NAME: &str = "towtank";
const MARK: &str = "written by towtank serve";

#[derive(PartialEq)]
pub(crate) struct Kubeconfig {
    pub server: String,
    pub certificate_authority: String,
    pub token: String,
}

impl Kubeconfig {
    /// Only one that `serve` wrote, and that has gained no other cluster, user or context.
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|error| {
            Error::input(format!("cannot read {}: {error}", path.display()))
                .help("pass the file that `towtank serve` wrote with --kubeconfig")
        })?;
        let config = yaml::parse_documents(&text).ok().and_then(|documents| Some(documents.first()?.to_json()));
        config
            .as_ref()
            .and_then(Self::from_json)
            .ok_or_else(|| Error::input(format!("{} is not a kubeconfig that towtank wrote", path.display())))
    }

    fn from_json(config: &Value) -> Option<Self> {
        let only = |list: &str| {
            Some(&config[list][0]).filter(|entry| items(&config[list]).len() == 1 && entry["name"] == NAME)
        };
        only("extensions").filter(|mark| mark["extension"]["origin"] == MARK).and(only("contexts"))?;
        let cluster = &only("clusters")?["cluster"];
        let authority = STANDARD.decode(cluster["certificate-authority-data"].as_str()?).ok()?;
        Some(Self {
            server: cluster["server"].as_str()?.to_owned(),
            certificate_authority: String::from_utf8(authority).ok()?,
            token: only("users")?["user"]["token"].as_str()?.to_owned(),
        })
    }

    /// An empty file, as `mktemp` makes, holds nothing to lose.
    pub fn check_writable(path: &Path) -> Result {
        match fs::symlink_metadata(path) {
            Ok(found) if !found.is_file() || (found.len() > 0 && Self::read(path).is_err()) => {
                let error =
                    Error::input(format!("{} exists, and is not a kubeconfig that towtank wrote", path.display()));
                Err(error.help("choose another file with --kubeconfig"))
            }
            _ => Ok(()),
        }
    }

    /// The file appears whole, and only its owner can read it.
    pub fn write(&self, path: &Path) -> Result {
        let cluster =
            json!({"server": self.server, "certificate-authority-data": STANDARD.encode(&self.certificate_authority)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": NAME, "cluster": cluster}],
            "users": [{"name": NAME, "user": {"token": self.token}}],
            "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            "current-context": NAME,
            "extensions": [{"name": NAME, "extension": {"origin": MARK}}],
        });
        let text = serde_yaml::to_string(&config).map_err(Error::cluster)?;
        Self::check_writable(path)?;
        let write = || {
            let absolute = std::path::absolute(path)?;
            let mut file = tempfile::NamedTempFile::new_in(absolute.parent().unwrap_or(&absolute))?;
            file.write_all(text.as_bytes())?;
            file.persist(path).map(drop).map_err(|error| error.error)
        };
        write().map_err(|error| Error::input(format!("cannot write {}: {}", path.display(), error.kind())))
    }

    #[cfg(feature = "cli")]
    /// Unless another server has taken the file over.
    pub fn remove(&self, path: &Path) {
        if Self::read(path).is_ok_and(|found| found == *self) {
            // A file that stays holds only a token that is now worthless.
            let _ = fs::remove_file(path);
        }
    }
}
