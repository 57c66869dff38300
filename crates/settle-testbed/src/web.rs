//! A web server on loopback that answers each request with bytes of the test's choosing.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

/// Serves until the test process ends, and returns the URL. `answer` gives the whole raw response.
pub fn serve(answer: impl Fn() -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _the_client_may_hang_up = stream.write_all(&answer());
        }
    });
    url
}

pub fn response(status: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}
