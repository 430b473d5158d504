//! Drives the real program, with real stores, processes, signals and terminals.

mod bad_input;
mod bench;
mod doctor;
mod family;
mod lease_loss;
mod once;
mod operator;
mod pty;
mod run;
mod sandbox;
mod signals;
mod stock;
mod terminal;
mod update;
