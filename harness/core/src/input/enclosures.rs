//! The files that a document names. One that came in a request can name only the files that came with it.

use std::{path::Path, sync::Arc};

use super::{Document, Manifest, yaml_files};
use crate::{
    error::{Error, Result},
    text::{Enclosed, Source},
};

impl Document {
    /// The file that this text names.
    pub fn named_file(&self, most_mib: u64) -> Option<Result<Arc<Source>>> {
        let found = self.named(|path| Ok(vec![Source::read_at_most(path, most_mib)?]))?;
        Some(found.and_then(|sources| {
            let only: Result<[_; 1], _> = sources.try_into();
            only.map(|[source]| source).map_err(|_| self.error("", "this must be one file"))
        }))
    }

    /// The objects in the file or folder that this text names, or else those that are written here.
    pub fn manifests(&self) -> Result<Vec<Manifest>> {
        let Some(sources) = self.named(|path| yaml_files(path)?.iter().map(|file| Source::read(file)).collect()) else {
            return Manifest::from_documents(vec![self.clone()]);
        };
        let mut manifests = Vec::new();
        for source in sources? {
            manifests.extend(Manifest::parse(&source).map_err(|error| error.at(self.place("")))?);
        }
        Ok(manifests)
    }

    fn named(&self, read: impl FnOnce(&Path) -> Result<Vec<Arc<Source>>>) -> Option<Result<Vec<Arc<Source>>>> {
        let written = self.node.as_str()?;
        let read = || read(&self.source.folder.join(written));
        let Some(enclosures) = &self.source.enclosures else {
            return Some(read().map_err(|error| error.at(self.place(""))));
        };
        let mut files = enclosures.files.lock();
        let found = match files.get(written) {
            Some(found) => Ok(found.iter().map(|file| Source::enclosed(&file.name, &file.text, enclosures)).collect()),
            None if enclosures.are_being_gathered => read().inspect(|sources| {
                let copies = sources.iter().map(|it| Enclosed { name: it.name.clone(), text: it.text.clone() });
                files.insert(written.to_owned(), copies.collect());
            }),
            None => Err(Error::input("this is a path, and the server reads no file for a request")
                .help("send the content in its place, or use `towtank step`, which sends the files along")),
        };
        Some(found.map_err(|error| error.at(self.place(""))))
    }
}
