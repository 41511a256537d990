//! `nodekit csi`.

use crate::output::{Output, Status};

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _out: &mut Output) -> anyhow::Result<Status> {
        match self {}
    }
}
