//! `leasehold completions`: prints a shell's completion script.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::exit::{Exit, Outcome};
use crate::{Cli, output};

/// Print the completion script for a shell
#[derive(Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "leasehold", &mut script);
        output::write(&script)?;
        Ok(Exit::SUCCESS)
    }
}
