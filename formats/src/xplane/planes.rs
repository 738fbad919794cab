//! All of a file but its events: the names that they refer to, the programs, and what each plane says of itself.

use std::io::BufRead;

use anyhow::Result;
use foldhash::HashMap;
use gputap_tables::{Device, Text};
use prost::Message;

use super::hlo::Program;
use super::proto::{Metadata, Stat};
use crate::reading::protobuf::{Field, NameBudget, for_each_field, text_of};

/// The plane that holds the programs.
const PROGRAMS: &str = "/host:metadata";

#[derive(Default)]
pub(super) struct Plane {
    pub(super) name: Text,
    /// Each kind of event's name, and the stats that all of that kind share.
    pub(super) events: HashMap<i64, (Text, Vec<Stat>)>,
    /// A stat's value can refer to one of these too.
    stat_names: HashMap<i64, Text>,
    own_stats: Vec<Stat>,
}

/// The values that an event or a plane has, by their names.
pub(super) struct Stats<'a> {
    plane: &'a Plane,
    parts: [&'a [Stat]; 2],
}

impl Stats<'_> {
    fn all(&self) -> impl Iterator<Item = (&Text, &Stat)> {
        self.parts.into_iter().flatten().filter_map(|stat| Some((self.plane.stat_names.get(&stat.metadata_id)?, stat)))
    }

    fn find(&self, name: &str) -> Option<&Stat> {
        self.all().find(|found| *found.0 == name).map(|found| found.1)
    }

    /// Whether it has one of those by which XLA links its own events, or one of TensorFlow's allocator or executor.
    pub(super) fn has_internal(&self) -> bool {
        self.all().any(|(name, _)| name.starts_with('_') || ["allocator_name", "num_output_edges"].contains(&&**name))
    }

    pub(super) fn text(&self, name: &str) -> Option<Text> {
        let stat = self.find(name)?;
        stat.str_value.as_deref().map(text_of).or_else(|| self.plane.stat_names.get(&stat.ref_value?).cloned())
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        let stat = self.find(name)?;
        stat.int64_value.or(stat.uint64_value.map(|it| it as i64)).or_else(|| self.text(name)?.parse().ok())
    }
}

impl Plane {
    pub(super) fn stats<'a>(&'a self, own: &'a [Stat], shared: &'a [Stat]) -> Stats<'a> {
        Stats { plane: self, parts: [own, shared] }
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.stats(&self.own_stats, &[]).number(name)
    }

    pub(super) fn gpu(&self) -> Option<i32> {
        self.name.strip_prefix("/device:GPU:")?.parse().ok()
    }

    pub(super) fn is_amd(&self) -> bool {
        self.stats(&self.own_stats, &[]).text("device_vendor").is_some_and(|vendor| vendor == "AMD")
    }

    pub(super) fn device(&self) -> Option<Device> {
        let stats = self.stats(&self.own_stats, &[]);
        let capability = self.number("compute_cap_major").zip(self.number("compute_cap_minor"));
        Some(Device {
            name: stats.text("gpu_device_name").or_else(|| stats.text("device_vendor")).unwrap_or_default(),
            device: self.gpu()?,
            architecture: capability
                .filter(|_| !self.is_amd())
                .map(|(major, minor)| format!("sm_{major}{minor}").into()),
            memory_bytes: self.number("memory_size"),
            compute_units: self.number("core_count").and_then(|count| count.try_into().ok()),
            ..Device::default()
        })
    }
}

/// One file, which holds one process.
#[derive(Default)]
pub(super) struct Space {
    pub(super) planes: Vec<Plane>,
    pub(super) programs: HashMap<i64, Program>,
    pub(super) host: Text,
    budget: NameBudget,
}

impl Space {
    pub(super) fn describe(&mut self, input: &mut dyn BufRead) -> Result<()> {
        for_each_field(input, |number, field| match number {
            1 => self.add_plane(field),
            4 => field.text().map(|host| self.host = host),
            _ => Ok(()),
        })
    }

    /// The first plane's value of that name.
    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.planes.iter().find_map(|plane| plane.number(name))
    }

    fn add_plane(&mut self, message: Field<'_, '_>) -> Result<()> {
        let mut plane = Plane::default();
        message.for_each(|number, field| match number {
            2 => field.text().map(|name| plane.name = name),
            4 if plane.name == PROGRAMS => field.for_each_of(2, |metadata| self.add_program(metadata)),
            // A map's entry has its value in field 2.
            4 | 5 => field.for_each_of(2, |value| {
                let metadata: Metadata = value.decode()?;
                self.budget.take(metadata.encoded_len() + size_of_val(&metadata.stats[..]))?;
                let (id, name) = (metadata.id, text_of(&metadata.name));
                if number == 4 {
                    plane.events.insert(id, (name, metadata.stats));
                } else {
                    plane.stat_names.insert(id, name);
                }
                Ok(())
            }),
            6 => {
                let mut stat = Stat::default();
                // Some hold whole graphs as bytes, which are of no use here.
                field.for_each(|number, field| {
                    match number {
                        1 => stat.metadata_id = field.number(),
                        3 | 4 => stat.int64_value = Some(field.number()),
                        5 => stat.str_value = Some(field.text()?.as_bytes().into()),
                        7 => stat.ref_value = Some(field.number()),
                        _ => {}
                    }
                    Ok(())
                })?;
                self.budget.take(stat.encoded_len()).map(|()| plane.own_stats.push(stat))
            }
            _ => Ok(()),
        })?;
        self.budget.take(size_of::<Plane>() + plane.name.len()).map(|()| self.planes.push(plane))
    }

    fn add_program(&mut self, metadata: Field<'_, '_>) -> Result<()> {
        let mut id = 0;
        metadata.for_each(|number, field| match number {
            // It is named as in `jit_step(4)`, with the id that its kernels have.
            2 => field.text().map(|name| {
                id = name.trim_end_matches(')').rsplit('(').next().and_then(|it| it.parse::<i128>().ok()).unwrap_or(0)
                    as i64;
            }),
            5 => field.for_each_of(6, |proto| {
                self.programs.insert(id, Program::read(proto, &mut self.budget)?);
                self.budget.take(size_of::<Program>())
            }),
            _ => Ok(()),
        })
    }
}
