#include "http/server.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <boost/url/parse.hpp>

#include "http/reader.h"
#include "sys/log.h"
#include "sys/socket.h"

namespace paddock::http {
namespace {

constexpr Duration kIdlePatience = 660s;  // Longer than the SDKs keep a pooled connection.
constexpr Duration kRequestPatience = 30s;
constexpr Duration kStalledReaderPatience = 1h;
constexpr std::size_t kUploadPiece = 512 * kKiB;
constexpr Duration kUploadPatience = 2min;  // For each piece.
constexpr Duration kLingerPatience = 2s;
constexpr std::size_t kMaxIgnoredBody = 64 * kKiB;

class ServerConnection {
 public:
  ServerConnection(sys::Stream socket, Handler& handler) : socket_(std::move(socket)), handler_(handler) {}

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
    Request request;
    std::optional<Response> response;
    try {
      co_await reader_->read_head(after(kRequestPatience));
      request = make_request();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
      response = handler_.refuse(error);
      keep_alive_ = false;
    }
    if (!response) {
      response = co_await handler_.handle(request);
      co_await skip_unread_body();
    }
    co_await send(std::move(*response), request.method == "HEAD");
  }

  Request make_request() {
    const auto& head = reader_->parser.get();
    const auto target = boost::urls::parse_origin_form(head.target());
    if (!target) throw Error(ErrorKind::invalid, "the request's path or query is malformed");
    Request request{.method = head.method_string(),
                    .path = {target->segments().begin(), target->segments().end()},
                    .query = {},
                    .headers = reader_->headers(),
                    .read_body = [this](std::size_t limit) { return read_body(limit); },
                    .read_some = [this] { return read_some(); }};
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
    keep_alive_ = false;
    const auto& parser = reader_->parser;
    const Deadline deadline = after(kUploadPatience);
    co_await invite_body(deadline);
    while (!parser.is_done() && parser.get().body().size() < kUploadPiece)
      co_await reader_->advance(deadline);
    co_return reader_->take_body();
  }

  Task<> invite_body(Deadline deadline) {
    if (std::exchange(expects_continue_, false))
      co_await socket_.write("HTTP/1.1 100 Continue\r\n\r\n", deadline);
  }

  Task<> skip_unread_body() {
    const auto& parser = reader_->parser;
    if (parser.is_done()) co_return;
    if (expects_continue_ || parser.content_length().value_or(UINT64_MAX) > kMaxIgnoredBody)
      keep_alive_ = false;
    if (keep_alive_) co_await read_body(kMaxIgnoredBody);
  }

  Task<> send(Response response, bool head_only) {
    const auto status = static_cast<boost::beast::http::status>(response.status);
    std::string bytes = fmt::format("HTTP/1.1 {} {}\r\n", response.status,
                                    std::string_view(boost::beast::http::obsolete_reason(status)));
    if (!response.stream && response.status != 204)
      response.headers.add("content-length", std::to_string(response.body.size()));
    if (response.stream && chunked_) response.headers.add("transfer-encoding", "chunked");
    if (!keep_alive_) response.headers.add("connection", "close");
    response.headers.append_to(bytes);
    bytes += "\r\n";
    if (!head_only) bytes += response.stream ? as_chunk(response.body) : response.body;
    reader_.reset();
    co_await socket_.write(bytes, after(kRequestPatience));
    if (head_only || !response.stream) co_return;

    const BodyWriter writer = [this](std::string_view data) { return write_chunk(data); };
    co_await sys::race(response.stream(writer), wait_for_hang_up());
    response.stream = nullptr;  // What it holds is free again before the client can ask for it.
    if (chunked_) co_await socket_.write("0\r\n\r\n", after(kStalledReaderPatience));
  }

  std::string as_chunk(std::string_view data) const {
    return !chunked_ || data.empty() ? std::string(data) : encode_chunk(data);
  }

  Task<> write_chunk(std::string_view data) {
    const std::string chunk = as_chunk(data);
    co_await socket_.write(chunk, after(kStalledReaderPatience));
  }

  Task<> wait_for_hang_up() {
    for (std::size_t count = 1; count > 0 && buffer_.size() <= kMaxHead;) {
      count = co_await socket_.read(buffer_, kUntilCancelled);
    }
    throw Error(ErrorKind::unavailable, "the client left");
  }

  // Closing with unread input would reset the connection, and the client might lose the answer.
  Task<> linger() {
    ::shutdown(socket_.fd(), SHUT_WR);
    const Deadline deadline = after(kLingerPatience);
    for (std::size_t count = 1; count > 0 && Clock::now() < deadline; buffer_.clear()) {
      count = co_await socket_.read(buffer_, deadline);
    }
  }

  sys::Stream socket_;
  Handler& handler_;
  std::string buffer_;
  std::optional<MessageReader<true>> reader_;
  bool keep_alive_ = true;
  bool chunked_ = true;
  bool expects_continue_ = false;
};

Task<> serve_connection(sys::Stream socket, Handler& handler) {
  ServerConnection connection(std::move(socket), handler);
  try {
    co_await connection.run();
  } catch (const Error& error) {
    const bool client_at_fault =
        error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::timed_out;
    if (!client_at_fault) throw;
  }
}

// Half of the descriptors stay free for sandboxes.
std::size_t max_connections() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<std::size_t>(limit.rlim_cur / 2, 25'000);
}

}  // namespace

void Server::listen(sys::Fd listener) { tasks_.spawn(accept_all(sys::Stream(loop_, std::move(listener)))); }

void Server::serve(sys::Fd connection) {
  tasks_.spawn(serve_connection(sys::Stream(loop_, std::move(connection)), handler_));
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
