//! A model's weights from the Hugging Face hub, or from a copy. Only the file with the pinned hash is taken.

use std::path::{Path, PathBuf};
use std::{env, fs};

use esper_base::{Error, Result, Stop, notes, refuse};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, resolve_cache_dir, split_id};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Store;
use crate::download::{causes, progress_bar, wait_for};

pub const WEIGHTS_FILE: &str = "model.safetensors";

/// The weights in one of the hub's repositories.
#[derive(Debug, Clone, Copy)]
pub struct HubFile<'a> {
    pub repository: &'a str,
    pub bytes: usize,
    pub sha256: &'a str,
}

/// Whose weights a network started from. Its exports say so.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribution {
    pub name: String,
    pub licence: String,
}

/// Where the hub's clients keep their files, and the server that they ask.
#[derive(Debug, Clone)]
pub struct Hub {
    pub cache: PathBuf,
    /// `None` leaves it to the client, which reads `HF_ENDPOINT`.
    pub endpoint: Option<String>,
    pub is_offline: bool,
}

impl Default for Hub {
    /// As the hub's variables say.
    fn default() -> Self {
        let offline = env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Self {
            cache: resolve_cache_dir(),
            endpoint: None,
            is_offline: ["1", "on", "yes", "true"].contains(&&offline[..]),
        }
    }
}

struct Progress(ProgressBar);

impl ProgressHandler for Progress {
    fn on_progress(&self, event: &ProgressEvent) {
        let done = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().map(|file| file.bytes_completed).sum()
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                *bytes_completed
            }
            _ => 0,
        };
        self.0.set_position(self.0.position().max(done));
    }
}

impl HubFile<'_> {
    /// The contents of the copy at `path`.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let unreadable = |cause| Error::in_file(path, cause);
        let length = fs::metadata(path).map_err(unreadable)?.len();
        let fault = if length == self.bytes as u64 {
            let bytes = fs::read(path).map_err(unreadable)?;
            if hex::encode(Sha256::digest(&bytes)) == self.sha256 {
                return Ok(bytes);
            }
            "its checksum is wrong".to_owned()
        } else {
            format!("it has {length} bytes and not {}", self.bytes)
        };
        Err(Error::in_file(path, format!("{fault}, so it is not the published {}", self.repository)))
    }

    /// From the data folder, or else from the hub's cache, or else from the hub.
    pub fn get(&self, store: &Store, stop: &Stop) -> Result<Vec<u8>> {
        let (name, own) = (self.repository, store.folder.join(self.repository).join(WEIGHTS_FILE));
        if own.exists() {
            return self.read(&own);
        }
        let snapshots = store.hub.cache.join(format!("models--{}/snapshots", name.replace('/', "--")));
        let copies = fs::read_dir(snapshots)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path().join(WEIGHTS_FILE));
        let mut damage = None;
        for copy in copies.filter(|copy| copy.exists()) {
            match self.read(&copy) {
                Ok(bytes) => return Ok(bytes),
                Err(error) => damage = Some(error),
            }
        }
        let advice = format!(
            "fetch https://huggingface.co/{name}/resolve/main/{WEIGHTS_FILE} and save it as {}",
            own.display()
        );
        if !store.download || store.hub.is_offline {
            let lack = damage.map_or_else(
                || format!("{name} is not in {}", store.hub.cache.display()),
                |error| error.to_string(),
            );
            refuse!("{lack}, and downloading is off; {advice}");
        }
        damage.iter().for_each(|error| notes::warn(format!("{error}; it is downloaded again")));
        let failed = |cause: String| {
            Error::Failure(format!("cannot download {name}: {cause}; try again, or {advice}"))
        };
        notes::inform(format!(
            "downloading {name} ({:.0} MB) to {}",
            self.bytes as f64 / 1e6,
            store.hub.cache.display()
        ));
        let bar = progress_bar(self.bytes);
        let work = async {
            let client = HFClient::builder().cache_dir(&store.hub.cache).retry_max_attempts(2);
            let client = store
                .hub
                .endpoint
                .iter()
                .fold(client, |client, endpoint| client.endpoint(endpoint))
                .build()?;
            let (owner, model) = split_id(name);
            let repository = client.model(owner, model);
            let request = repository.download_file().filename(WEIGHTS_FILE).force_download(damage.is_some());
            request.progress(Progress(bar.clone())).send().await
        };
        let path =
            wait_for(async { work.await.map_err(|cause| failed(causes(&cause))) }, &bar, stop, failed)?;
        self.read(&path).map_err(|error| failed(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;

    const WEIGHTS: &[u8] = b"the published weights";

    /// A hub on loopback, which sends each of `bodies` in turn as if it were [`WEIGHTS`].
    fn store_with_hub(root: &Path, bodies: &'static [&[u8]]) -> Store {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Some(format!("http://{}", listener.local_addr().unwrap()));
        std::thread::spawn(move || {
            let mut bodies = bodies.iter();
            for mut stream in listener.incoming().flatten() {
                let mut request = [0; 4_096];
                let _ = stream.read(&mut request);
                let body = if request.starts_with(b"HEAD") { Some(&&b""[..]) } else { bodies.next() };
                let (status, length) =
                    if body.is_some() { ("200 OK", WEIGHTS.len()) } else { ("404 Not Found", 0) };
                let head = format!(
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\nETag: \"1\"\r\nX-Repo-Commit: {}\r\n\r\n",
                    "a".repeat(40)
                );
                let _ = stream.write_all(&[head.as_bytes(), body.unwrap_or(&&b""[..])].concat());
            }
        });
        Store {
            folder: root.join("data"),
            download: true,
            hub: Hub { cache: root.join("hub"), endpoint, is_offline: false },
        }
    }

    fn get(store: &Store) -> Result<Vec<u8>, String> {
        let file = HubFile {
            repository: "org/net",
            bytes: WEIGHTS.len(),
            sha256: &hex::encode(Sha256::digest(WEIGHTS)),
        };
        file.get(store, &Stop::default()).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn assert_refused(store: &Store, cause: &str) {
        let message = get(store).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }

    #[test]
    fn only_the_pinned_file_is_taken_and_it_is_downloaded_once() {
        let root = tempfile::tempdir().unwrap();
        let store = store_with_hub(root.path(), &[b"the publ", b"some other's weights!", WEIGHTS]);
        let without_network = [
            Store { download: false, ..store.clone() },
            Store { hub: Hub { is_offline: true, ..store.hub.clone() }, ..store.clone() },
        ];
        without_network.iter().for_each(|store| assert_refused(store, "downloading is off"));
        assert_refused(&store, "cannot download org/net");
        assert_refused(&store, "its checksum is wrong");
        assert_refused(&without_network[0], "its checksum is wrong");
        for store in [&store, &store].into_iter().chain(&without_network) {
            assert_eq!(get(store).unwrap(), WEIGHTS);
        }
    }

    #[test]
    fn a_copy_in_the_data_folder_comes_first_and_is_checked_too() {
        let root = tempfile::tempdir().unwrap();
        let store = store_with_hub(root.path(), &[]);
        let copy = store.folder.join("org/net").join(WEIGHTS_FILE);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(&copy, &WEIGHTS[..8]).unwrap();
        assert_refused(&store, "it has 8 bytes and not 21");
        fs::write(&copy, WEIGHTS).unwrap();
        assert_eq!(get(&store).unwrap(), WEIGHTS);
    }
}
