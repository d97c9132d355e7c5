//! From the command line to the code that does the job.

mod cache;
mod check;
mod dlq;
mod output;
mod pending;
mod ready;
mod sweep;
mod tail;
mod why;

use anyhow::{Result, bail};

use crate::arguments::{Arguments, Command, Listen};
use crate::logs::Logs;
use crate::service;
use crate::settings::{Needs, Settings};
pub use output::is_closed_pipe;

pub async fn run(arguments: Arguments, logs: &Logs) -> Result<()> {
    let load = |needs| Settings::load(&arguments.config, needs);
    let listening = |needs, Listen { listen }| {
        load(needs).map(|mut settings| {
            settings.listen = listen.or(settings.listen);
            settings
        })
    };
    let serve = async |role, needs: Needs, listen| {
        let settings = listening(needs, listen)?;
        if settings.kafka.is_none() && !(needs.sources && needs.caches) {
            let file = settings.file.display();
            bail!(
                "`unstale {role}` needs a [kafka] section in {file}; without a broker use `unstale run`"
            );
        }
        service::run(role, settings).await
    };
    match arguments.command {
        Command::Run(listen) => serve("run", Needs::BOTH, listen).await,
        Command::Ingest(listen) => serve("ingest", Needs::SOURCES, listen).await,
        Command::Worker(listen) => serve("worker", Needs::CACHES, listen).await,
        Command::Cache { words } => cache::run(&words, logs).await,
        Command::Check { all } => check::run(&load(Needs::BOTH)?, all).await,
        Command::Tail { source, start } => {
            logs.hush_pipeline();
            tail::run(&load(Needs::SOURCES)?, source, start).await
        }
        Command::Sweep(sweep) => sweep::run(&load(Needs::NEITHER)?, sweep).await,
        Command::Why(why) => why::run(&load(Needs::CACHES)?, why).await,
        Command::Dlq(command) => dlq::run(&load(Needs::NEITHER)?, command).await,
        Command::Ready(Listen {
            listen: Some(address),
        }) => ready::run(Some(address)).await,
        Command::Ready(_) => ready::run(load(Needs::NEITHER)?.listen).await,
    }
}
