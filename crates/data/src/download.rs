//! Fetching a file, so that it appears whole and checked or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use esper_base::{Error, Result, Stop};
use sha2::{Digest, Sha256};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// How long the server may say nothing.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Remote {
    pub url: String,
    pub bytes: usize,
    pub sha256: String,
}

pub(crate) fn fetch(remote: &Remote, path: &Path, stop: &Stop) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(".download.lock")));
    let lock = lock.map_err(|cause| Error::writing(folder, cause))?;
    // The runs of a sweep start together: one downloads, and the others wait for it.
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        stop.check()?;
        std::thread::sleep(POLL);
    }
    if path.exists() {
        return Ok(());
    }
    tracing::info!("downloading {} to {}", remote.url, path.display());
    let partial = path.with_extension("partial");
    let result = receive(remote, &partial, stop)
        .and_then(|()| fs::rename(&partial, path).map_err(|cause| Error::writing(path, cause)));
    if result.is_err() {
        let _ = fs::remove_file(&partial);
    }
    result
}

fn receive(remote: &Remote, partial: &Path, stop: &Stop) -> Result<()> {
    let failed = |cause: String| Error::Failure(format!("cannot download {}: {cause}", remote.url));
    let mut file = File::create(partial).map_err(|cause| Error::writing(partial, cause))?;
    let bar = super::progress("Downloading", "{bytes}/{total_bytes}, {bytes_per_sec}", remote.bytes);
    let (chunks, mut hash, mut length, mut heard) =
        (stream(remote.url.clone()), Sha256::new(), 0, Instant::now());
    while length <= remote.bytes {
        stop.check()?;
        let chunk = match chunks.recv_timeout(POLL) {
            Ok(chunk) => chunk.map_err(failed)?,
            Err(RecvTimeoutError::Timeout) if heard.elapsed() < PATIENCE => continue,
            Err(RecvTimeoutError::Timeout) => return Err(failed("the server stopped answering".to_owned())),
            Err(RecvTimeoutError::Disconnected) => break,
        };
        file.write_all(&chunk).map_err(|cause| Error::writing(partial, cause))?;
        hash.update(&chunk);
        length += chunk.len();
        bar.set_position(length as u64);
        heard = Instant::now();
    }
    if hex::encode(hash.finalize()) != remote.sha256 {
        return Err(failed(format!("the checksum is wrong ({length} of {} bytes arrived)", remote.bytes)));
    }
    file.sync_all().map_err(|cause| Error::writing(partial, cause))
}

/// The system's, which hold a company proxy's, and Mozilla's, for a container that has none.
fn trusted_roots() -> RootCerts {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = system.iter().chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS);
    roots.map(|root| Certificate::from_der(root).to_owned()).into()
}

/// The body in chunks. It is read on a thread of its own, so that a stalled server cannot hold up a stop.
fn stream(url: String) -> Receiver<Result<Vec<u8>, String>> {
    let (sender, receiver) = sync_channel(16);
    std::thread::spawn(move || {
        #[allow(deprecated, reason = "a public file with a checksum needs no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(trusted_roots())
            .build();
        let agent = ureq::Agent::config_builder().tls_config(tls).build().new_agent();
        let forward = || -> Result<(), Box<dyn std::error::Error>> {
            let mut body = agent.get(&url).call()?.into_body().into_reader();
            let mut buffer = vec![0; 1 << 16];
            loop {
                match body.read(&mut buffer)? {
                    0 => return Ok(()),
                    length => sender.send(Ok(buffer[..length].to_vec()))?,
                }
            }
        };
        if let Err(cause) = forward() {
            let _ = sender.send(Err(cause.to_string()));
        }
    });
    receiver
}
