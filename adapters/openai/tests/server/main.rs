//! The server on loopback, with a real model. Most replies are scripted.

mod access;
mod clients;
mod conformance;
mod harness;
mod hostile;
mod lifetime;
mod protocol;
mod sealing;
