//! A web server on loopback that answers each request with bytes of the test's choosing.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

/// Serves until the test process ends, and returns the URL. `answer` gets the body of each request, and gives
/// the whole raw response.
pub fn serve(mut answer: impl FnMut(String) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut reader, mut body) = (BufReader::new(&stream), String::new());
            let head: Vec<String> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
            let _the_client_may_hang_up = (&stream).write_all(&answer(body));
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
