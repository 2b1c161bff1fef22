//! Fetching a file, so that it appears whole and checked or not at all.

use indicatif::ProgressBar;
use reqwest::Certificate;
use reqwest::Client;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};
use tokio::runtime::Builder;
use tokio::time::timeout;

use esper_base::{Error, Result, Stop};
use sha2::{Digest, Sha256};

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
    let (bar, mut hash, mut length) = (progress_bar(remote.bytes), Sha256::new(), 0);
    let work = async {
        // Mozilla's roots serve a container that has none.
        let roots =
            webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().flat_map(|root| Certificate::from_der(root));
        let request = async {
            Client::builder()
                .tls_certs_merge(roots)
                .build()?
                .get(&remote.url)
                .send()
                .await?
                .error_for_status()
        };
        let mut response = request.await.map_err(|cause| failed(causes(&cause.without_url())))?;
        while length <= remote.bytes
            && let Some(chunk) = response.chunk().await.map_err(|cause| failed(causes(&cause)))?
        {
            file.write_all(&chunk).map_err(|cause| Error::writing(partial, cause))?;
            hash.update(&chunk);
            length += chunk.len();
            bar.set_position(length as u64);
        }
        Ok(())
    };
    wait_for(work, &bar, stop, failed)?;
    if hex::encode(hash.finalize()) != remote.sha256 {
        return Err(failed(format!("the checksum is wrong ({length} of {} bytes arrived)", remote.bytes)));
    }
    file.sync_all().map_err(|cause| Error::writing(partial, cause))
}

pub(crate) fn progress_bar(bytes: usize) -> ProgressBar {
    super::progress("Downloading", "{bytes}/{total_bytes}, {bytes_per_sec}", bytes)
}

/// An error, and each that led to it.
pub(crate) fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Runs a download to its end, unless it is stopped or its `bar` stands still for too long.
pub(crate) fn wait_for<T>(
    work: impl Future<Output = Result<T>>,
    bar: &ProgressBar,
    stop: &Stop,
    failed: impl Fn(String) -> Error,
) -> Result<T> {
    let runtime =
        Builder::new_current_thread().enable_all().build().map_err(|cause| failed(cause.to_string()))?;
    let result = runtime.block_on(async {
        let (mut work, mut heard) = (pin!(work), (bar.position(), Instant::now()));
        loop {
            stop.check()?;
            match timeout(POLL, &mut work).await {
                Ok(result) => return result,
                Err(_) if bar.position() != heard.0 => heard = (bar.position(), Instant::now()),
                Err(_) if heard.1.elapsed() > PATIENCE => {
                    return Err(failed("the server stopped answering".to_owned()));
                }
                Err(_) => {}
            }
        }
    });
    // A name that is still being looked up must not hold up a stop.
    runtime.shutdown_background();
    result
}
