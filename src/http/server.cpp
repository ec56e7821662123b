#include "http/server.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <boost/url/parse.hpp>

#include "http/client.h"
#include "http/reader.h"
#include "http/tls_stream.h"
#include "sys/ip.h"
#include "sys/log.h"
#include "sys/socket.h"

namespace paddock::http {
namespace {

constexpr Duration kIdlePatience = 660s;  // Longer than the SDKs keep a pooled connection.
constexpr Duration kRequestPatience = 30s;
constexpr Duration kStalledReaderPatience = 1h;
constexpr Duration kUploadPatience = 2min;  // For each piece.
constexpr Duration kLingerPatience = 2s;
// Its client may go on sending, heartbeats for one, while it slowly reads the last bytes.
constexpr Duration kUpgradedLingerPatience = 10min;
constexpr std::size_t kMaxIgnoredBody = 64 * kKiB;

// Browsers leave some characters as they are that a URL may not have, and in a query even a lone "%".
std::string as_url(std::string_view target) {
  namespace grammar = boost::urls::grammar;
  constexpr auto kKept = boost::urls::unreserved_chars + grammar::lut_chars("!$&'()*+,;=:@/?");
  const std::size_t query = target.find('?');
  const auto is_hex = [&](std::size_t at) { return at < target.size() && grammar::hexdig_chars(target[at]); };
  std::string url;
  for (std::size_t at = 0; at < target.size(); ++at) {
    const char c = target[at];
    if (kKept(c) || (c == '%' && (at < query || (is_hex(at + 1) && is_hex(at + 2))))) {
      url += c;
    } else {
      url += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return url;
}

class ServerConnection {
 public:
  enum class Security : std::uint8_t { plain, tls, refused };

  ServerConnection(sys::Duplex& socket, Security security, std::string client_address, Handler& handler)
      : socket_(socket), security_(security), client_address_(std::move(client_address)), handler_(handler) {}

  Task<> run() {
    for (Duration patience = kRequestPatience; keep_alive_; patience = kIdlePatience) {
      if (buffer_.empty()) {
        if (buffer_.capacity() > kMaxHead) buffer_.shrink_to_fit();
        const std::size_t count = co_await socket_.read(buffer_, after(patience));
        if (count == 0) co_return;
      }
      co_await exchange();
    }
    co_await linger();
  }

 private:
  Task<> exchange() {
    reader_.emplace(socket_, buffer_);
    is_uploading_ = false;
    Request request;
    std::optional<Response> response;
    try {
      co_await reader_->read_head(after(kRequestPatience));
      if (security_ == Security::refused) throw Error(ErrorKind::invalid, "this server takes HTTPS");
      request = make_request();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
      response = handler_.refuse(error);
      keep_alive_ = false;
    }
    if (!response) {
      response = co_await handler_.handle(request);
      if (!response->reads_request) co_await skip_unread_body();
      if (!reader_->parser.is_done()) keep_alive_ = false;
    }
    co_await send(std::move(*response), request.method == "HEAD");
  }

  Request make_request() {
    const auto& head = reader_->parser.get();
    const std::string encoded = as_url(head.target());
    const auto target = boost::urls::parse_origin_form(encoded);
    if (!target) throw Error(ErrorKind::invalid, "the request's path or query is malformed");
    Request request{.method = head.method_string(),
                    .target = head.target(),
                    .path = {target->segments().begin(), target->segments().end()},
                    .query = {},
                    .headers = reader_->headers(),
                    .read_body = [this](std::size_t limit) { return read_body(limit); },
                    .read_some = [this] { return read_some(); },
                    .is_secure = security_ == Security::tls,
                    .client_address = client_address_,
                    .wait_for_hang_up = [this] { return wait_for_hang_up(); },
                    .take_over = [this] { return Upgraded{socket_, std::exchange(buffer_, {})}; }};
    if (const auto length = reader_->parser.content_length()) request.length = *length;
    for (const auto& parameter : target->params()) request.query.emplace(parameter.key, parameter.value);
    // Beast would take such a request as having no body, and its body as the next request.
    if (request.headers.find("transfer-encoding") && !reader_->parser.chunked()) {
      throw Error(ErrorKind::invalid, "the only transfer encoding is chunked");
    }
    expects_continue_ = request.headers.lists("expect", "100-continue");
    chunked_ = head.version() >= 11;
    keep_alive_ = chunked_ && head.keep_alive();
    return request;
  }

  Task<std::string> read_body(std::size_t limit) {
    auto& parser = reader_->parser;
    const bool was_alive = std::exchange(keep_alive_, false);  // Unless all of it is read.
    if (parser.content_length().value_or(0) > limit) {
      throw Error(ErrorKind::too_large, "the body may have at most {} bytes", limit);
    }
    parser.body_limit(limit);
    const Deadline deadline = after(kRequestPatience);
    co_await invite_body(deadline);
    while (!parser.is_done()) co_await reader_->advance(deadline);
    keep_alive_ = was_alive;
    co_return reader_->take_body();
  }

  Task<std::string> read_some() {
    is_uploading_ = true;
    const auto& parser = reader_->parser;
    const Deadline deadline = after(kUploadPatience);
    co_await invite_body(deadline);
    while (!parser.is_done() && parser.get().body().empty()) co_await reader_->advance(deadline);
    co_return reader_->take_body();
  }

  Task<> invite_body(Deadline deadline) {
    if (std::exchange(expects_continue_, false))
      co_await socket_.write("HTTP/1.1 100 Continue\r\n\r\n", deadline);
  }

  Task<> skip_unread_body() {
    const auto& parser = reader_->parser;
    if (parser.is_done()) co_return;
    if (is_uploading_ || expects_continue_ || parser.content_length().value_or(UINT64_MAX) > kMaxIgnoredBody)
      keep_alive_ = false;
    if (keep_alive_) co_await read_body(kMaxIgnoredBody);
  }

  Task<> send(Response response, bool head_only) {
    const auto status = static_cast<boost::beast::http::status>(response.status);
    std::string bytes = fmt::format("HTTP/1.1 {} {}\r\n", response.status,
                                    std::string_view(boost::beast::http::obsolete_reason(status)));
    const bool switches = response.status == 101;
    const bool has_body = !switches && response.status != 204 && response.status != 304;
    unsent_ = response.stream ? response.length : response.body.size();
    chunked_ = chunked_ && has_body && !unsent_;
    if (has_body && unsent_) response.headers.add("content-length", std::to_string(*unsent_));
    if (chunked_) response.headers.add("transfer-encoding", "chunked");
    if (!keep_alive_ && !switches) response.headers.add("connection", "close");
    response.headers.append_to(bytes);
    bytes += "\r\n";
    if (!head_only && has_body && !response.body.empty())
      bytes += chunked_ ? encode_chunk(response.body) : response.body;
    if (!response.reads_request) reader_.reset();
    co_await socket_.write(bytes, after(kRequestPatience));
    keep_alive_ = keep_alive_ && !switches;
    is_upgraded_ = switches;
    if (response.stream && !head_only && (has_body || switches)) co_await send_stream(std::move(response));
  }

  Task<> send_stream(Response response) {
    const BodyWriter writer = [this](std::string_view data) { return write_piece(data); };
    Task<> streaming = response.stream(writer);
    if (response.status != 101 && !response.reads_request)
      streaming = sys::race(std::move(streaming), wait_for_hang_up());
    std::string ending = "0\r\n\r\n";
    try {
      co_await std::move(streaming);
    } catch (const Error& error) {
      const std::string_view cause = error.detail("cause_for_client");
      if (cause.empty() || !chunked_ || is_writing_) throw;
      ending = fmt::format("1{}{}\r\n", kCauseExtension, encode_for_url(cause));
      keep_alive_ = false;
    }
    response.stream = nullptr;  // What it holds is free again before the client can ask for it.
    if (unsent_.value_or(0) > 0) keep_alive_ = false;
    if (chunked_) co_await socket_.write(ending, after(kStalledReaderPatience));
  }

  Task<> write_piece(std::string_view data) {
    if (is_writing_) throw Error(ErrorKind::unavailable, "an earlier write stopped midway");
    if (unsent_ && data.size() > *unsent_)
      throw Error(ErrorKind::unavailable, "the body is longer than announced");
    if (unsent_) *unsent_ -= data.size();
    const std::string chunk = chunked_ && !data.empty() ? encode_chunk(data) : "";
    if (chunked_) data = chunk;
    is_writing_ = true;
    co_await socket_.write(data, after(kStalledReaderPatience));
    is_writing_ = false;
  }

  Task<> wait_for_hang_up() {
    for (std::size_t count = 1; count > 0 && buffer_.size() <= kMaxHead;) {
      count = co_await socket_.read(buffer_, kUntilCancelled);
    }
    throw Error(ErrorKind::unavailable, "the client left");
  }

  // Closing with unread input would reset the connection, and the client might lose the answer.
  Task<> linger() {
    socket_.end_output();
    const Deadline deadline = after(is_upgraded_ ? kUpgradedLingerPatience : kLingerPatience);
    for (std::size_t count = 1; count > 0 && Clock::now() < deadline; buffer_.clear()) {
      count = co_await socket_.read(buffer_, deadline);
    }
  }

  sys::Duplex& socket_;
  Security security_;
  std::string client_address_;
  Handler& handler_;
  std::string buffer_;
  std::optional<MessageReader<true>> reader_;
  bool keep_alive_ = true;
  bool chunked_ = true;
  bool expects_continue_ = false;
  bool is_uploading_ = false;
  bool is_writing_ = false;
  bool is_upgraded_ = false;
  std::optional<std::uint64_t> unsent_;  // Of a streamed body whose length was announced.
};

Task<bool> begins_with_tls(sys::Stream& socket) {
  constexpr char kTlsFirstByte = 0x16;
  char first = 0;
  for (const Deadline deadline = after(kRequestPatience);
       ::recv(socket.fd(), &first, 1, MSG_PEEK) < 0 && errno == EAGAIN;)
    co_await socket.readable(deadline);
  co_return first == kTlsFirstByte;
}

bool is_from_this_machine(const sys::Stream& socket) {
  const auto near = sys::IpEndpoint::local_end_of(socket.fd());
  const auto far = sys::IpEndpoint::far_end_of(socket.fd());
  return near && far &&
         (near->address == far->address || (far->address.is_v4() && far->address.v4() >> 24 == 127));
}

// Half of the descriptors stay free for sandboxes.
std::size_t max_connections() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(limit.rlim_cur / 2, 25'000);
}

}  // namespace

void Server::listen(sys::Fd listener) { tasks_.spawn(accept_all(sys::Stream(loop_, std::move(listener)))); }

void Server::serve(sys::Fd connection) { tasks_.spawn(converse(sys::Stream(loop_, std::move(connection)))); }

Task<> Server::converse(sys::Stream socket) {
  using Security = ServerConnection::Security;
  try {
    const auto client = sys::IpEndpoint::far_end_of(socket.fd());
    Security security = Security::plain;
    std::unique_ptr<sys::Duplex> secured;
    if (tls_) {
      const bool wants_tls = co_await begins_with_tls(socket);
      if (!is_from_this_machine(socket)) security = Security::refused;
      if (wants_tls) {
        secured = co_await secure(std::move(socket), tls_->accept(), after(kRequestPatience));
        security = Security::tls;
      }
    }
    sys::Duplex& peer = secured ? *secured : socket;  // NOLINT(bugprone-use-after-move)
    ServerConnection connection(peer, security, client ? client->address.text() : "", handler_);
    co_await connection.run();
  } catch (const Error& error) {
    const bool client_at_fault =
        error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::timed_out;
    if (!client_at_fault) throw;
  }
}

Task<> Server::accept_all(sys::Stream listener) {
  for (const std::size_t limit = max_connections();;) {
    try {
      while (tasks_.size() < limit) {
        serve(co_await sys::accept(listener));
        co_await sys::yield();
      }
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
    co_await sys::sleep_until(after(100ms));  // Meanwhile new clients wait in the kernel's queue.
  }
}

}  // namespace paddock::http
