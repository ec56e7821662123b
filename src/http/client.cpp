#include "http/client.h"

#include <boost/url/encode.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "http/reader.h"
#include "http/tls_stream.h"

namespace paddock::http {

Origin parse_origin(std::string_view url) {
  const auto parsed = boost::urls::parse_uri(url);
  const bool is_https = parsed && parsed->scheme_id() == boost::urls::scheme::https;
  if (!parsed || (!is_https && parsed->scheme_id() != boost::urls::scheme::http) || parsed->host().empty() ||
      parsed->has_userinfo() || parsed->has_query() || parsed->path().size() > 1) {
    throw Error(ErrorKind::invalid, "{} is not of the form http://HOST:PORT", sys::quote(url));
  }
  const char* usual_port = is_https ? "443" : "80";
  return {parsed->host_address(), parsed->has_port() ? std::string(parsed->port()) : usual_port, is_https};
}

std::string encode_for_url(std::string_view text) {
  return boost::urls::encode(text, boost::urls::unreserved_chars);
}

std::string decode_from_url(std::string_view text) {
  const auto encoded = boost::urls::make_pct_string_view({text.data(), text.size()});
  if (!encoded) throw Error(ErrorKind::invalid, "{} is not percent-encoded", sys::quote(text));
  return encoded->decode();
}

struct Client::State {
  sys::Duplex& peer() { return secured ? *secured : socket; }

  // Never returns.
  Task<> send_body(const ClientRequest& request, Deadline deadline) {
    while (!is_body_sent) {
      const std::string piece = co_await request.more_body();
      const std::string chunk = encode_chunk(piece);
      try {
        co_await peer().write(chunk, deadline);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::unavailable) throw;
        break;  // The answer may say why.
      }
      is_body_sent = piece.empty();
    }
    co_await sys::sleep_until(kUntilCancelled);
  }

  sys::Stream socket;
  std::string host;
  TlsSession tls;
  std::unique_ptr<sys::Duplex> secured;
  std::string buffer;
  std::optional<MessageReader<false>> reader;
  bool is_body_sent = true;
  std::string cause;
  std::function<void(std::uint64_t, boost::beast::string_view, boost::beast::error_code&)> on_chunk =
      [this](std::uint64_t, std::string_view extension, boost::beast::error_code&) {
        if (!extension.starts_with(kCauseExtension)) return;
        if (const auto text = boost::urls::make_pct_string_view(extension.substr(kCauseExtension.size())))
          cause = text->decode();
      };
};

Client::Client(Loop& loop, sys::Fd socket, std::string host, TlsSession tls)
    : state_(new State{sys::Stream(loop, std::move(socket)), std::move(host), std::move(tls)}) {}

Client::~Client() = default;

Task<Response> Client::send(const ClientRequest& request, Deadline deadline) {
  std::string bytes =
      fmt::format("{} {} HTTP/1.1\r\nhost: {}\r\n{}\r\n", request.method, request.target, state_->host,
                  request.more_body ? "transfer-encoding: chunked"
                                    : fmt::format("content-length: {}", request.body.size()));
  request.headers.append_to(bytes);
  bytes.append("\r\n").append(request.body);
  if (state_->tls)
    state_->secured = co_await secure(std::move(state_->socket), std::move(state_->tls), deadline);
  auto& reader = state_->reader.emplace(state_->peer(), state_->buffer);
  reader.parser.on_chunk_header(state_->on_chunk);
  co_await state_->peer().write(bytes, deadline);
  state_->is_body_sent = !request.more_body;
  Task<> answer = reader.read_head(deadline);
  // A refusal may come early.
  if (request.more_body) answer = sys::race(std::move(answer), state_->send_body(request, deadline));
  co_await std::move(answer);
  Response response;
  response.status = static_cast<int>(reader.parser.get().result_int());
  response.headers = reader.headers();
  co_return response;
}

Task<std::string> Client::read_some(Deadline deadline) {
  auto& reader = state_->reader.value();
  while (!reader.parser.is_done() && reader.parser.get().body().empty()) {
    if (!state_->cause.empty()) throw Error(ErrorKind::failed_precondition, "{}", state_->cause);
    co_await reader.advance(deadline);
  }
  co_return reader.take_body();
}

Task<std::string> Client::read_all(Deadline deadline, std::size_t limit) {
  auto& reader = state_->reader.value();
  if (reader.parser.content_length().value_or(0) > limit)
    throw Error(ErrorKind::too_large, "the answer is too large");
  reader.parser.body_limit(limit);
  while (!reader.parser.is_done()) co_await reader.advance(deadline);
  co_return reader.take_body();
}

Upgraded Client::take_over() {
  state_->reader.reset();
  return {state_->peer(), std::move(state_->buffer)};
}

bool Client::reusable() const {
  return state_->is_body_sent && state_->reader && state_->reader->parser.is_done() &&
         state_->reader->parser.keep_alive();
}

}  // namespace paddock::http
