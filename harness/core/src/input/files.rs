//! Finds files, and reads them as text.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::{Error, Result},
    text::Source,
};

/// kubectl prints up to 20 kB of JSON for one pod.
pub(super) const MAX_FILE_MIB: u64 = 2_048;

impl Source {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Arc<Self>> {
        Self::read_at_most(path, MAX_FILE_MIB)
    }

    pub fn read_at_most(path: &Path, mib: u64) -> Result<Arc<Self>> {
        let (name, size, reader): (String, u64, io::Result<Box<dyn Read>>) = match path.to_str() {
            Some("-") => ("<stdin>".into(), 0, Ok(Box::new(io::stdin()))),
            _ => {
                let size = path.metadata().map_or(0, |metadata| metadata.len());
                (path.display().to_string(), size, File::open(path).map(|file| Box::new(file) as _))
            }
        };
        let too_large = || Error::input(format!("{name} is larger than {mib} MiB")).help("split it into several files");
        if size > mib << 20 {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(size as usize);
        let read = reader.and_then(|reader| reader.take((mib << 20) + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::input(format!("cannot read {name}: {error}")))? as u64 > mib << 20 {
            return Err(too_large());
        }
        let text = decode(&bytes).map_err(|line| {
            Error::input(format!("{name}:{line}: this is not UTF-8 text, nor UTF-16 with a byte order mark"))
                .help("save the file as UTF-8")
        })?;
        Ok(Self::new(name, text, path.parent().unwrap_or(path).to_owned()))
    }
}

/// UTF-8, or the UTF-16 that a byte order mark announces. Fails with the line of the first bad byte.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|character| character == '\0' || (is_malformed && character == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(text[..at].matches('\n').count() + 1),
        None => Ok(text.into_owned()),
    }
}

/// The path itself, or for a folder its YAML and JSON files in order of name. Hidden ones are left out.
pub(crate) fn yaml_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = files_below(path)?;
    files.retain(|file| {
        file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end)))
    });
    if files.is_empty() {
        return Err(Error::input(format!("{} holds no .yaml, .yml or .json file", path.display())));
    }
    Ok(files)
}

/// In order of name. Hidden ones are left out.
pub(crate) fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    collect_files(folder, &mut files)
        .map_err(|error| Error::input(format!("cannot read {}: {error}", folder.display())))?;
    files.sort();
    Ok(files)
}

fn collect_files(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // A link to a folder is not followed, as it could lead in a circle.
        match entry.file_type()?.is_dir() {
            _ if name.starts_with('.') => {}
            true => collect_files(&entry.path(), files)?,
            false => files.push(entry.path()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_however_it_was_saved() {
        let units = || "\u{FEFF}a: é\n".encode_utf16();
        let saved: [Vec<u8>; 3] = [
            "\u{FEFF}a: é\n".into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes).as_deref(), Ok("a: é\n"));
        }
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n"), Err(2));
        assert_eq!(decode(b"a\0:\0"), Err(1));
    }
}
