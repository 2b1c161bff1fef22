//! Finding lines in a log of any size. Its last line may be partial, and a resume may cut it short at any time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use esper_base::{Error, Result};
use serde::de::DeserializeOwned;

const CHUNK: u64 = 1 << 16;
/// A line of `metrics.jsonl` with the most environments is shorter than this.
const LONGEST_LINE: u64 = 32 << 20;

/// A line of a log that is in the order of its rounds.
pub(crate) trait OfRound: DeserializeOwned {
    fn round(&self) -> usize;
}

pub(crate) struct LogReader<T> {
    path: PathBuf,
    /// `None` if the run has not made it yet.
    file: Option<BufReader<File>>,
    length: u64,
    line: PhantomData<T>,
}

impl<T: OfRound> LogReader<T> {
    pub fn open(path: &Path) -> Result<Self> {
        let (length, file) = match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((length, file)) => (length, Some(BufReader::new(file))),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => (0, None),
            Err(cause) => return Err(Error::in_file(path, cause)),
        };
        Ok(Self { path: path.to_owned(), file, length, line: PhantomData })
    }

    /// The rest of this line, if it is whole.
    fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (Some(file), mut line) = (&mut self.file, Vec::new()) else { return Ok(None) };
        file.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        Ok(line.ends_with(b"\n").then_some(line))
    }

    fn next_record(&mut self) -> io::Result<Option<T>> {
        Ok(self.next_line()?.map(|line| serde_json::from_slice(&line)).transpose()?)
    }

    /// Moves to the first line that starts at `offset` or later.
    fn seek_line(&mut self, offset: u64) -> io::Result<()> {
        self.file
            .iter_mut()
            .try_for_each(|file| file.seek(SeekFrom::Start(offset.saturating_sub(1))).map(drop))?;
        if offset > 0 { self.next_line().map(drop) } else { Ok(()) }
    }

    /// Every whole line.
    pub fn all(mut self) -> Result<Vec<T>> {
        let mut records = Vec::new();
        loop {
            match self.next_record() {
                Ok(Some(record)) => records.push(record),
                Ok(None) => return Ok(records),
                Err(cause) => {
                    return Err(Error::in_file(&self.path, format!("line {}: {cause}", records.len() + 1)));
                }
            }
        }
    }

    /// Gives `visit` each line of `round`, which is found by bisection.
    pub fn visit_round(&mut self, round: usize, mut visit: impl FnMut(T)) -> Result<()> {
        let mut read = || {
            let (mut before, mut after) = (0, self.length);
            while after - before > CHUNK {
                let middle = before.midpoint(after);
                self.seek_line(middle)?;
                let is_earlier = self.next_record()?.is_some_and(|record| record.round() < round);
                if is_earlier { before = middle } else { after = middle }
            }
            self.seek_line(before)?;
            while let Some(record) = self.next_record()?.filter(|record| record.round() <= round) {
                if record.round() == round {
                    visit(record);
                }
            }
            Ok(())
        };
        read().map_err(|cause: io::Error| Error::in_file(&self.path, cause))
    }

    /// Up to `count` lines at even distances, from the first. They end early at one that cannot be read.
    pub fn samples(&mut self, count: u64) -> Vec<T> {
        let length = self.length;
        let sample = |index| self.seek_line(length * index / count).and_then(|()| self.next_record()).ok()?;
        let mut records: Vec<T> = (0..count).map_while(sample).collect();
        records.dedup_by_key(|record| record.round());
        records
    }

    /// The lines in the last `bytes`, newest first. Any that cannot be read is passed over.
    pub fn backwards(&mut self, bytes: u64) -> impl Iterator<Item = T> {
        let (mut start, floor, mut unread) = (self.length, self.length.saturating_sub(bytes), Vec::new());
        let lines = std::iter::from_fn(move || {
            loop {
                if let Some(end_of_earlier) = unread.iter().rposition(|&byte| byte == b'\n') {
                    return Some(unread.split_off(end_of_earlier));
                }
                if start == floor {
                    return (!unread.is_empty()).then(|| std::mem::take(&mut unread));
                }
                let mut chunk = vec![0; CHUNK.max(unread.len() as u64).min(start - floor) as usize];
                start -= chunk.len() as u64;
                let file = self.file.as_mut()?;
                file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut chunk)).ok()?;
                chunk.append(&mut unread);
                unread = chunk;
            }
        });
        lines.filter_map(|line| serde_json::from_slice(&line).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::reading::EventRecord;

    #[test]
    fn every_way_of_reading_finds_the_same_lines_and_none_that_is_half_written() {
        let folder = tempfile::tempdir().unwrap();
        let (path, places) = (folder.path().join("log"), || {
            (1..=40).flat_map(|round| (1..=500).map(move |epoch| (round, epoch)))
        });
        let lines = places().map(|(round, epoch)| format!("{{\"round\":{round},\"epoch\":{epoch}}}\n"));
        std::fs::write(&path, lines.collect::<String>() + "{\"round\":41,\"epo").unwrap();
        let open = || LogReader::<EventRecord>::open(&path).unwrap();
        let place = |event: EventRecord| (event.round, event.epoch);

        assert!(open().all().unwrap().into_iter().map(place).eq(places()));
        assert!(open().backwards(u64::MAX).map(place).eq(places().rev()));
        assert!(open().backwards(80).map(place).eq([(40, 500), (40, 499)]));
        assert!(open().samples(1_000).iter().map(|event| event.round).eq(1..=40));
        for round in 1..=41 {
            let mut found = Vec::new();
            open().visit_round(round, |event| found.push(place(event))).unwrap();
            assert!(found.into_iter().eq(places().filter(|place| place.0 == round)), "{round}");
        }
    }
}
