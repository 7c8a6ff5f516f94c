//! Container images, assembled as OCI archives with no container engine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::programs::{self, debian};

/// An image with busybox alone, which every node has. By default it sleeps until it is told to
/// stop.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:lab";
/// The name of [`Image::holystone`] and [`Image::shipped`].
pub const HOLYSTONE_IMAGE: &str = "localhost/holystone:lab";

const HOLYSTONE_PATH: &str = "/usr/local/bin/holystone";
const BUSYBOX_PATH: &str = "/bin/busybox";

/// An image to [load](crate::Cluster::load_image): busybox or Debian, and whatever is added to it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    name: String,
    on_debian: bool,
    entrypoint: Option<PathBuf>,
    programs: BTreeMap<PathBuf, PathBuf>,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

/// An image that has been written to a file.
#[derive(Clone)]
pub(crate) struct Archive(pub PathBuf);

impl Image {
    /// Busybox, named [`BUSYBOX_IMAGE`].
    pub fn busybox() -> Self {
        Self {
            name: BUSYBOX_IMAGE.into(),
            on_debian: false,
            entrypoint: None,
            programs: BTreeMap::new(),
            files: BTreeMap::new(),
        }
    }

    /// Busybox with `binary` as the entrypoint, named [`HOLYSTONE_IMAGE`]. It loads quickly, and is enough to erase.
    pub fn holystone(binary: impl AsRef<Path>) -> Self {
        let image = Self::busybox().named(HOLYSTONE_IMAGE).program(HOLYSTONE_PATH, binary);
        Self { entrypoint: Some(HOLYSTONE_PATH.into()), ..image }
    }

    /// The image that users run, as deploy/image defines it.
    pub fn shipped(binary: impl AsRef<Path>) -> Self {
        Self { on_debian: true, ..Self::holystone(binary) }
    }

    /// Fetches Debian's packages for [`Self::shipped`] again. They are cached otherwise.
    pub fn refresh_packages() -> Result<()> {
        debian::image_system(true).map(drop)
    }

    /// Sends an archive to a registry, with the credentials of `docker login` or `skopeo login`.
    pub fn push(archive: &Path, name: &str, verify_tls: bool) -> Result<()> {
        debian::install_skopeo()?;
        // skopeo takes a colon in a path for the start of a tag.
        let mut skopeo = Command::new("skopeo");
        skopeo.args([
            "--insecure-policy",
            "copy",
            "--quiet",
            &format!("--dest-tls-verify={verify_tls}"),
        ]);
        skopeo.arg("oci-archive:/dev/stdin").stdin(File::open(archive)?);
        debian::run(skopeo.arg(format!("docker://{name}")))
    }

    /// Gives it another name, with host and tag, such as `localhost/other:lab`.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Adds this machine's program `source` at `path`, on busybox with the shared libraries that it needs.
    pub fn program(mut self, path: impl Into<PathBuf>, source: impl AsRef<Path>) -> Self {
        self.programs.insert(path.into(), source.as_ref().into());
        self
    }

    /// Adds an executable file, such as a script.
    pub fn file(mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        self.files.insert(path.into(), content.into());
        self
    }

    /// Nothing is compressed: that would take longer than all the rest.
    pub fn write(self, path: &Path) -> Result<()> {
        let base = if self.on_debian {
            fs::read(debian::image_system(false)?)?
        } else {
            self.busybox_layer()?
        };
        let contents = [base, self.own_layer()?];
        let mut archive = Builder::new(
            File::create(path).with_context(|| format!("creating {}", path.display()))?,
        );
        let mut layers = Vec::new();
        for content in &contents {
            layers.push(add_blob(&mut archive, "layer.v1.tar", content)?);
        }
        let digests: Vec<_> = layers.iter().map(|layer| &layer["digest"]).collect();
        let mut process =
            json!({"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]});
        match &self.entrypoint {
            Some(entrypoint) => process["Entrypoint"] = json!([entrypoint]),
            // A container's first process ignores SIGTERM unless it asks for it.
            None => process["Cmd"] = json!(["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]),
        }
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": process,
            "rootfs": {"type": "layers", "diff_ids": digests},
        });
        let config = add_blob(&mut archive, "config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": layers});
        let mut manifest =
            add_blob(&mut archive, "manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({"io.containerd.image.name": self.name});
        let index = json!({"schemaVersion": 2, "manifests": [manifest]});
        add_file(&mut archive, Path::new("index.json"), index.to_string().as_bytes())?;
        add_file(&mut archive, Path::new("oci-layout"), br#"{"imageLayoutVersion": "1.0.0"}"#)?;
        Ok(archive.finish()?)
    }

    /// With the libraries that the added programs need.
    fn busybox_layer(&self) -> Result<Vec<u8>> {
        let busybox = programs::find("busybox").context("busybox is not installed")?;
        let mut copies = BTreeMap::from([(PathBuf::from(BUSYBOX_PATH), busybox.clone())]);
        // A Go program may need the dynamic loader although ldd calls it static. The shell's
        // libraries include it.
        let shell = (!self.programs.is_empty()).then(|| PathBuf::from("/bin/sh"));
        for program in self.programs.values().chain([&busybox]).chain(&shell) {
            copies.extend(
                shared_libraries(program)?.into_iter().map(|library| (library.clone(), library)),
            );
        }

        let mut layer = Builder::new(Vec::new());
        layer.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", std::io::empty())?;
        let applets = String::from_utf8(Command::new(&busybox).arg("--list").output()?.stdout)?;
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            layer.append_link(
                &mut header(EntryType::Symlink, 0o777, 0),
                format!("bin/{applet}"),
                BUSYBOX_PATH,
            )?;
        }
        add_copies(&mut layer, &copies)?;
        Ok(layer.into_inner()?)
    }

    fn own_layer(&self) -> Result<Vec<u8>> {
        let mut layer = Builder::new(Vec::new());
        add_copies(&mut layer, &self.programs)?;
        for (path, content) in &self.files {
            add_file(&mut layer, path, content)?;
        }
        Ok(layer.into_inner()?)
    }
}

fn add_copies(layer: &mut Builder<Vec<u8>>, copies: &BTreeMap<PathBuf, PathBuf>) -> Result<()> {
    for (path, source) in copies {
        add_file(
            layer,
            path,
            &fs::read(source).with_context(|| format!("reading {}", source.display()))?,
        )?;
    }
    Ok(())
}

/// For a static program `ldd` fails and lists nothing, which is the right answer.
fn shared_libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = Command::new("ldd")
        .arg(program)
        .env_remove("LD_LIBRARY_PATH")
        .output()
        .context("running ldd")?;
    let listing = String::from_utf8(listing.stdout)?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

/// Stores `content` under its digest and returns its descriptor.
fn add_blob(archive: &mut Builder<File>, kind: &str, content: &[u8]) -> Result<Value> {
    let digest = crate::sha256(content);
    add_file(archive, &Path::new("blobs/sha256").join(&digest), content)?;
    let media_type = format!("application/vnd.oci.image.{kind}");
    Ok(
        json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": content.len()}),
    )
}

fn add_file(tar: &mut Builder<impl Write>, path: &Path, content: &[u8]) -> Result<()> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    Ok(tar.append_data(&mut header(EntryType::Regular, 0o755, content.len()), relative, content)?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}
