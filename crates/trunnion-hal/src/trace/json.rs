//! Writes logs in the Trace Event Format, as Perfetto reads it.
//!
//! The host is one process, with its threads. Each device is another, whose "threads" are lanes:
//! the format cannot draw dispatches that overlap on one.

use std::collections::HashMap;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::Change;
use super::tap::{DispatchEvent, HostEvent, Log, What};
use crate::{KernelTime, Location};

const HOST: usize = 1;

pub(super) fn write(logs: &[Log], out: &mut dyn Write) -> io::Result<()> {
    let origin = logs.iter().map(|log| log.start).min().unwrap_or_else(Instant::now);
    out.write_all(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    let last_id = HOST + logs.len();
    let mut file = File { out, origin, separator: "", threads: HashMap::new(), last_id };
    file.name("process", (HOST, HOST), "host")?;
    for (process, log) in (HOST + 1..).zip(logs) {
        let title = format!("{} ({})", log.device.name, log.device.description);
        file.name("process", (process, process), &title)?;
        log.host.iter().try_for_each(|event| file.host_event(log, process, event))?;
        file.dispatches(log, process)?;
    }
    out.write_all(b"\n]}\n")
}

/// A process and a thread.
type Track = (usize, usize);

struct File<'a> {
    out: &'a mut dyn Write,
    origin: Instant,
    separator: &'static str,
    threads: HashMap<ThreadId, Track>,
    /// No two processes or threads share a number.
    last_id: usize,
}

impl File<'_> {
    fn event(&mut self, (pid, tid): Track, name: &str, rest: fmt::Arguments<'_>) -> io::Result<()> {
        let (separator, name) = (std::mem::replace(&mut self.separator, ","), Text(name));
        write!(self.out, "{separator}\n{{\"pid\":{pid},\"tid\":{tid},\"name\":{name},{rest}}}")
    }

    fn name(&mut self, of: &str, track: Track, name: &str) -> io::Result<()> {
        let rest = format_args!(r#""ph":"M","args":{{"name":{}}}"#, Text(name));
        self.event(track, &format!("{of}_name"), rest)
    }

    fn new_track(&mut self, process: usize, name: &str) -> io::Result<Track> {
        self.last_id += 1;
        let track = (process, self.last_id);
        self.name("thread", track, name).map(|()| track)
    }

    fn at(&self, moment: Instant) -> Micros {
        Micros(moment.saturating_duration_since(self.origin))
    }

    fn host_event(&mut self, log: &Log, process: usize, event: &HostEvent) -> io::Result<()> {
        let HostEvent { thread, start, what } = event;
        let track = match self.threads.get(&thread.id()) {
            Some(&track) => track,
            None => self.new_track(HOST, thread.name().unwrap_or("thread"))?,
        };
        self.threads.insert(thread.id(), track);
        let (ts, device) = (self.at(*start), Text(&log.device.name));
        match *what {
            What::Activity { ref name, is_call, bytes, duration } => {
                let (category, dur) = (if is_call { "call" } else { "host" }, Micros(duration));
                let bytes = bytes.map(|bytes| format!(r#","bytes":{bytes}"#)).unwrap_or_default();
                let args = format_args!(r#""args":{{"device":{device}{bytes}}}"#);
                let rest =
                    format_args!(r#""ph":"X","cat":"{category}","ts":{ts},"dur":{dur},{args}"#);
                self.event(track, name, rest)
            }
            What::Memory { change, buffer: Location { address, len, kind }, pool_bytes } => {
                let name = match change {
                    Change::Allocate => "allocate",
                    Change::Free => "free",
                };
                let buffer = format_args!(r#""bytes":{len},"address":"{address:#x}""#);
                let args =
                    format_args!(r#""args":{{"device":{device},"kind":"{kind:?}",{buffer}}}"#);
                let rest = format_args!(r#""ph":"i","s":"t","cat":"memory","ts":{ts},{args}"#);
                self.event(track, name, rest)?;
                let rest = format_args!(r#""ph":"C","ts":{ts},"args":{{"bytes":{pool_bytes}}}"#);
                self.event((process, process), &format!("{kind:?} memory in use"), rest)
            }
        }
    }

    fn dispatches(&mut self, log: &Log, process: usize) -> io::Result<()> {
        // Each with the end of its last dispatch.
        let mut lanes: Vec<(Track, Instant)> = Vec::new();
        for DispatchEvent { kernel, grid, ticket, time } in &log.dispatches {
            // A device's clock is tied to the host's only roughly, and may seem to start early.
            let (start, end) = (time.start.max(self.origin), time.end.max(self.origin));
            let lane = lanes.iter().position(|&(_, free)| free <= start).unwrap_or(lanes.len());
            if lane == lanes.len() {
                lanes.push((self.new_track(process, "dispatches")?, end));
            }
            lanes[lane].1 = end;

            let KernelTime { name, location, .. } = &log.kernels[*kernel];
            let mut args = format!(r#""submission":{ticket}"#);
            if let Some([x, y, z]) = grid {
                let _ = write!(args, r#","grid":"{x}x{y}x{z}""#);
            }
            if let Some(location) = location {
                let _ = write!(args, r#","source":{}"#, Text(&location.to_string()));
            }
            let (ts, dur) = (self.at(start), Micros(end.saturating_duration_since(start)));
            let rest = format_args!(
                r#""ph":"X","cat":"dispatch","ts":{ts},"dur":{dur},"args":{{{args}}}"#
            );
            self.event(lanes[lane].0, name, rest)?;
        }
        Ok(())
    }
}

/// Exact to the nanosecond, so that what ends as another starts does not seem to overlap it.
struct Micros(Duration);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.as_micros(), self.0.subsec_nanos() % 1000)
    }
}

/// A JSON string.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            ..' ' => write!(f, "\\u{:04x}", u32::from(character)),
            _ => f.write_char(character),
        })?;
        f.write_char('"')
    }
}
