//! `ltbd serve` as a process: its flags, its log and its signals.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

fn serve(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ltbd"));
    command.args("serve --model smollm2-135m --seal-only --context 256 --threads 1 --port 0".split(' '));
    command.args(flags.split(' ')).env_remove("RUST_LOG").env_remove("LTBD_API_KEY").stderr(Stdio::piped());
    command
}

fn post(address: &str, body: &str) -> std::io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    let headers =
        format!("Host: docker\r\nAuthorization: Bearer KEY7\r\nConnection: close\r\nContent-Length: {}", body.len());
    write!(socket, "POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\n\r\n{body}")?;
    std::io::read_to_string(socket)
}

#[test]
fn it_logs_counts_but_no_content_and_stops_on_a_signal() {
    for signal in ["-INT", "-TERM"] {
        let mut server =
            serve("--seal-between <a> </a> --seal-from File:").env("LTBD_API_KEY", "KEY7").spawn().unwrap();
        let mut log = BufReader::new(server.stderr.take().unwrap());
        let announced = log.by_ref().lines().map(Result::unwrap).find(|line| line.contains("http://")).unwrap();
        let address = announced.split('/').nth(2).unwrap();

        let answered =
            post(address, r#"{"messages":[{"role":"user","content":"<a>1</a> PRIVATE File: 2"}],"max_tokens":1}"#);
        let refused = post(address, r#"{"messages":[{"role":"PRIVATE"}]}"#);
        assert!(Command::new("kill").args([signal, &server.id().to_string()]).status().unwrap().success());
        assert!(server.wait().unwrap().success());

        assert!(answered.unwrap().contains("x-ltbd-sealed-regions: 2"));
        assert!(refused.unwrap().starts_with("HTTP/1.1 400"));
        let log = std::io::read_to_string(log).unwrap();
        assert_eq!(log.matches("sealed_regions=2").count(), 1, "{log}");
        assert!(log.contains("status=400") && !log.contains("PRIVATE") && !log.contains("KEY7"), "{log}");
    }
}

#[test]
fn a_public_address_needs_a_key() {
    let output = serve("--host 0.0.0.0").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("--api-key"));
}
