//! A Block volume. The target sends a digest of each of its chunks, and the source answers with the chunk if it differs.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN, digest};
use rustix::fs::{Advice, fadvise};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Connection, Meter};

const CHUNK: usize = 1 << 20;
const SAME: u8 = 0;
const DIFFERENT: u8 = 1;

pub async fn send(mut connection: Connection, device: &File) -> io::Result<()> {
    let (size, mut buffer) = (forget_cache(device)?, vec![0; CHUNK]);
    connection.write_u64(size).await?;
    connection.write_u32(sector_size(device)?).await?;
    connection.flush().await?;
    for offset in (0..size).step_by(CHUNK) {
        let chunk = read(device, offset, size, &mut buffer)?;
        let mut theirs = [0; SHA256_OUTPUT_LEN];
        connection.read_exact(&mut theirs).await?;
        if digest(&SHA256, chunk).as_ref() == theirs {
            connection.write_u8(SAME).await?;
        } else {
            connection.write_u8(DIFFERENT).await?;
            connection.write_all(chunk).await?;
        }
        connection.flush().await?;
    }
    connection.shutdown().await
}

/// With `read_back`, what it has written is then read from the disk and compared.
pub async fn receive(
    mut connection: Connection,
    device: &File,
    read_back: bool,
    meter: &Meter,
) -> io::Result<()> {
    let (room, size) = (forget_cache(device)?, connection.read_u64().await?);
    if room < size {
        return Err(io::Error::other(format!(
            "the new volume has {room} bytes, and the old one {size}"
        )));
    }
    let (own, theirs) = (sector_size(device)?, connection.read_u32().await?);
    if own != theirs {
        return Err(io::Error::other(format!(
            "the new volume has sectors of {own} bytes, and the old one of {theirs}, so a filesystem or partition table \
             on it might not be usable; choose another node or class"
        )));
    }
    let (mut incoming, mut outgoing) = tokio::io::split(connection);
    let describe = async {
        let mut buffer = vec![0; CHUNK];
        for offset in (0..size).step_by(CHUNK) {
            outgoing
                .write_all(digest(&SHA256, read(device, offset, size, &mut buffer)?).as_ref())
                .await?;
            outgoing.flush().await?;
            // Or it would fill the socket with digests before any answer is read.
            tokio::task::yield_now().await;
        }
        Ok(())
    };
    let (mut changed, mut received, mut buffer) =
        (Vec::new(), Context::new(&SHA256), vec![0; CHUNK]);
    let update = async {
        for offset in (0..size).step_by(CHUNK) {
            if incoming.read_u8().await? == DIFFERENT {
                let chunk = &mut buffer[..length(offset, size)];
                incoming.read_exact(chunk).await?;
                device.write_all_at(chunk, offset)?;
                if read_back {
                    received.update(chunk);
                    changed.push(offset);
                }
                meter.count(chunk.len()).await;
            }
        }
        io::Result::Ok(())
    };
    tokio::try_join!(describe, update)?;
    forget_cache(device)?;
    let mut stored = Context::new(&SHA256);
    for offset in changed {
        stored.update(read(device, offset, size, &mut buffer)?);
    }
    if stored.finish().as_ref() != received.finish().as_ref() {
        return Err(io::Error::other("the new volume does not return what was written to it"));
    }
    Ok(())
}

/// So that what is read next comes from the disk. Returns the device's size.
fn forget_cache(mut device: &File) -> io::Result<u64> {
    device.sync_all()?;
    fadvise(device, 0, None, Advice::DontNeed)?;
    device.seek(SeekFrom::End(0))
}

fn sector_size(device: &File) -> io::Result<u32> {
    let is_device = device.metadata()?.file_type().is_block_device();
    Ok(if is_device { rustix::fs::ioctl_blksszget(device)? } else { 0 })
}

fn length(offset: u64, size: u64) -> usize {
    (size - offset).min(CHUNK as u64) as usize
}

fn read<'a>(device: &File, offset: u64, size: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let chunk = &mut buffer[..length(offset, size)];
    device.read_exact_at(chunk, offset)?;
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::Key;
    use crate::tls::tests::connect;

    /// The target's bytes afterwards, and how many were sent.
    async fn copy(source: &[u8], target: &[u8]) -> io::Result<(Vec<u8>, u64)> {
        let [from, to] = [source, target].map(|bytes| {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(bytes).unwrap();
            file
        });
        let (key, meter) = (Key::generate()?, Meter::default());
        let (sending, receiving) = connect([&key; 2], [&key.public; 2]).await;
        let (_, received) = tokio::join!(
            send(sending?, from.as_file()),
            receive(receiving?, to.as_file(), true, &meter)
        );
        received?;
        Ok((std::fs::read(to.path())?, meter.bytes()))
    }

    #[tokio::test]
    async fn a_source_with_other_sectors_is_refused() {
        let (key, target) = (Key::generate().unwrap(), tempfile::tempfile().unwrap());
        let (sending, receiving) = connect([&key; 2], [&key.public; 2]).await;
        let mut sending = sending.unwrap();
        sending.write_u64(0).await.unwrap();
        sending.write_u32(4096).await.unwrap();
        sending.flush().await.unwrap();
        let received = receive(receiving.unwrap(), &target, true, &Meter::default()).await;
        assert!(received.unwrap_err().to_string().contains("the old one of 4096"));
    }

    #[tokio::test]
    async fn only_chunks_that_differ_are_sent_and_a_smaller_target_is_refused() {
        let mut source = vec![0; 3 * CHUNK + 512];
        (source[CHUNK], source[3 * CHUNK + 511]) = (1, 2);
        let (copied, sent) = copy(&source, &vec![0; 4 * CHUNK]).await.unwrap();
        assert!(copied[..source.len()] == source && copied.len() == 4 * CHUNK);
        assert_eq!(sent, CHUNK as u64 + 512);
        assert!(copy(&source, &vec![0; 3 * CHUNK]).await.is_err());
    }
}
