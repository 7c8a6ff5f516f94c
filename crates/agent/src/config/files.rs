//! Reads the configuration folder: a file's name is a key, and its content is that key's value.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use holystone_api::yaml::LARGEST_FILE;

use super::field::{ConfigError, Result};

/// The folder's files and their bytes, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(pub Vec<(PathBuf, Vec<u8>)>);

impl Files {
    pub fn read(folder: &Path) -> Result<Self> {
        let unreadable = |path: &Path, error: io::Error| {
            ConfigError(format!("cannot read {}: {error}", path.display()))
        };
        // The kubelet swaps this link to update a ConfigMap. Following it once gives files of one version.
        let version = fs::canonicalize(folder.join("..data")).unwrap_or_else(|_| folder.to_owned());
        let mut files = Vec::new();
        for entry in fs::read_dir(&version).map_err(|error| unreadable(folder, error))? {
            let name = entry.map_err(|error| unreadable(folder, error))?.file_name();
            if name.as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let shown = folder.join(&name);
            let content =
                read_regular(&version.join(&name)).map_err(|error| unreadable(&shown, error))?;
            files.extend(content.map(|content| (shown, content)));
        }
        files.sort();
        Ok(Self(files))
    }
}

fn read_regular(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !fs::metadata(path)?.is_file() {
        return Ok(None);
    }
    let mut content = Vec::new();
    if fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut content)? as u64 > LARGEST_FILE
    {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(Some(content))
}

/// UTF-8, or UTF-16 as Windows tools write it. The error is the line of the first byte that is neither.
pub fn decode(content: &[u8]) -> std::result::Result<String, usize> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit))
            .collect::<std::result::Result<_, _>>()
            .or(Err(1))
    };
    match content {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            std::str::from_utf8(rest).map(str::to_owned).map_err(|error| {
                1 + rest.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count()
            })
        }
    }
}
