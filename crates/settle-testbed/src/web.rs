//! Small web servers on loopback. Each serves until the test process ends.

use std::{
    fs, io,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sha2::{Digest, Sha256};

use crate::Identity;

/// An HTTP request, as a test's server sees it.
pub struct Request {
    pub method: String,
    /// The path, including the query.
    pub path: String,
    headers: Vec<String>,
    pub body: String,
}

impl Request {
    /// Reads one HTTP/1.1 request, or returns `None` if it is malformed or cut short.
    fn read(stream: impl Read) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = head.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let mut request =
            Self { method: words.next()?, path: words.next()?, headers: head.collect(), body: String::new() };
        let length = request.header("content-length").and_then(|length| length.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut request.body).ok()?;
        Some(request)
    }

    /// Returns the value of a header, ignoring the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

/// Listens on a free port, passes each connection in turn to `talk`, and returns the server's URL.
fn listen(scheme: &str, mut talk: impl FnMut(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().flatten().for_each(&mut talk));
    url
}

/// Starts a server and returns its URL, which is https if there is an `identity`. `answer` returns the whole
/// raw response to each request.
pub fn serve_as(
    identity: Option<&Identity>,
    mut answer: impl FnMut(Request) -> Vec<u8> + Send + 'static,
) -> String {
    let tls = identity.map(|identity| identity.server_config("http/1.1"));
    listen(if tls.is_some() { "https" } else { "http" }, move |stream| {
        exchange(stream, tls.as_ref(), &mut answer)
    })
}

/// Answers the one request of a connection.
pub(crate) fn exchange(
    stream: TcpStream,
    tls: Option<&Arc<ServerConfig>>,
    answer: impl FnOnce(Request) -> Vec<u8>,
) {
    fn over(mut stream: impl Read + Write, answer: impl FnOnce(Request) -> Vec<u8>) -> Option<()> {
        let response = answer(Request::read(&mut stream)?);
        stream.write_all(&response).and_then(|()| stream.flush()).ok()
    }
    match tls {
        Some(tls) => over(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream), answer),
        None => over(stream, answer),
    };
}

/// Starts a plain HTTP server and returns its URL. `answer` gets the body of each request, and returns the
/// whole raw response.
pub fn serve(mut answer: impl FnMut(String) -> Vec<u8> + Send + 'static) -> String {
    serve_as(None, move |request| answer(request.body))
}

/// Serves the files in `folder`, and returns the URL. Files under `manifests` get the headers of an OCI
/// registry, so a folder with that layout works as one.
pub fn serve_folder(identity: Option<&Identity>, folder: PathBuf) -> String {
    serve_as(identity, move |request| {
        let Ok(file) = fs::read(folder.join(&request.path[1..])) else {
            return response("404 Not Found", b"");
        };
        let digest = format!("sha256:{}", sha256(&file));
        let headers = [
            ("content-type", "application/vnd.oci.image.manifest.v1+json"),
            ("docker-content-digest", &digest),
        ];
        response_with("200 OK", if request.path.contains("/manifests/") { &headers } else { &[] }, &file)
    })
}

/// Starts an HTTP proxy that connects every tunnel to `target`. Returns its URL, and the list of addresses
/// that clients ask it for.
pub fn tunnel_to(target: String) -> (String, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let log = asked.clone();
    let url = listen("http", move |mut client| {
        let Some(request) = Request::read(&client) else { return };
        log.lock().unwrap().push(request.path);
        let server = TcpStream::connect(&target).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        for (mut from, mut to) in
            [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
        {
            thread::spawn(move || {
                io::copy(&mut from, &mut to).and_then(|_| to.shutdown(std::net::Shutdown::Write))
            });
        }
    });
    (url, asked)
}

/// Returns the SHA-256 digest of `bytes` in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Returns a raw HTTP response. `status` is a code and a reason, such as `200 OK`.
pub fn response(status: &str, body: &[u8]) -> Vec<u8> {
    response_with(status, &[], body)
}

/// Returns a raw HTTP response with extra headers.
pub fn response_with(status: &str, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {length}\r\nconnection: close\r\n{headers}\r\n");
    [head.as_bytes(), body].concat()
}
