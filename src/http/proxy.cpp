#include "http/proxy.h"

#include "http/reader.h"
#include "sys/text.h"

namespace paddock::http {
namespace {

// For long polls, and streams of rare events.
constexpr Duration kOriginPatience = 1h;
constexpr int kMaxInterimResponses = 16;

void remove_hop_headers(Headers& headers) {
  const std::string named(headers.find("connection").value_or(""));
  for (const std::string_view name : sys::split(named, ',')) {
    if (!sys::equal_in_any_case(sys::trim(name), "host")) headers.remove(sys::trim(name));
  }
  for (const char* name : {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "te",
                           "trailer", "transfer-encoding", "content-length", "upgrade", "expect"})
    headers.remove(name);
}

class Forwarding {
 public:
  Forwarding(Request& request, std::shared_ptr<sys::Duplex> origin)
      : request_(request), origin_(std::move(origin)) {}

  Task<Response> begin() {
    const std::string head = request_head();
    co_await origin_->write(head, after(kOriginPatience));
    co_await sys::race(read_response_head(), upload());
    const auto& parser = reader_->parser;
    Response response;
    response.status = static_cast<int>(parser.get().result_int());
    response.headers = reader_->headers();
    const std::string protocol(response.headers.find("upgrade").value_or(""));
    remove_hop_headers(response.headers);
    if (response.status < 100 || (response.status == 101 && !upgrades_))
      throw Error(ErrorKind::protocol, "it answered with status {}", response.status);
    if (response.status == 101) {
      response.headers.add("connection", "upgrade");
      response.headers.add("upgrade", protocol);
    }
    if (parser.content_length()) response.length = *parser.content_length();
    response.reads_request = true;
    co_return response;
  }

  Task<> finish(int status, const BodyWriter& write) {
    try {
      Task<> rest = status == 101 ? carry_upgraded() : sys::race(download(write), upload());
      co_await std::move(rest);
    } catch (const Error& error) {
      throw Error(ErrorKind::unavailable, "{}", error.what());  // Only a cut can tell the client now.
    }
  }

 private:
  std::string request_head() {
    Headers headers = request_.headers;
    const std::string protocol(headers.find("upgrade").value_or(""));
    // After h2c the origin would take requests that nobody has looked at.
    upgrades_ = request_.asks_for_upgrade() && !headers.lists("upgrade", "h2c");
    is_chunked_ = headers.find("transfer-encoding").has_value();
    remove_hop_headers(headers);
    if (is_chunked_) headers.add("transfer-encoding", "chunked");
    if (request_.length) headers.add("content-length", std::to_string(*request_.length));
    if (upgrades_) headers.add("upgrade", protocol);
    headers.add("connection", upgrades_ ? "Upgrade" : "close");
    std::string head = fmt::format("{} {} HTTP/1.1\r\n", request_.method, request_.target);
    headers.append_to(head);
    return head + "\r\n";
  }

  // It is cancelled when the response's head has come, and begun again, which loses nothing.
  Task<> upload() {
    while (!is_uploaded_) {
      std::string piece = co_await request_.read_some();
      is_uploaded_ = piece.empty();
      if (is_chunked_) piece = encode_chunk(piece);
      try {
        co_await origin_->write(piece, after(kOriginPatience));
      } catch (const Error&) {
        break;  // What it has answered may still be read.
      }
    }
    if (!is_uploaded_) co_await sys::sleep_until(kUntilCancelled);
    co_await request_.wait_for_hang_up();
  }

  Task<> read_response_head() {
    for (int count = 0; count < kMaxInterimResponses; ++count) {
      reader_.emplace(*origin_, buffer_).parser.skip(request_.method == "HEAD");
      try {
        co_await reader_->read_head(after(kOriginPatience));
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid) throw;
        throw Error(ErrorKind::protocol, "its answer is not HTTP ({})", error.what());
      }
      const unsigned status = reader_->parser.get().result_int();
      if (status / 100 != 1 || status == 101) co_return;
    }
    throw Error(ErrorKind::protocol, "it sends interim responses without end");
  }

  Task<> download(const BodyWriter& write) {
    while (!reader_->parser.is_done()) {
      co_await reader_->advance(after(kOriginPatience));
      const std::string piece = reader_->take_body();
      if (!piece.empty()) co_await write(piece);
    }
  }

  Task<> carry_upgraded() {
    Upgraded client = request_.take_over();
    co_await client.peer.write(buffer_, after(kOriginPatience));
    co_await sys::splice(client.peer, std::move(client.early), *origin_);
  }

  Request& request_;
  std::shared_ptr<sys::Duplex> origin_;
  std::string buffer_;
  std::optional<MessageReader<false>> reader_;
  bool upgrades_ = false;
  bool is_chunked_ = false;
  bool is_uploaded_ = false;
};

Task<> append_within(std::string& body, std::string_view more, std::size_t limit) {
  if (body.size() + more.size() > limit)
    throw Error(ErrorKind::protocol, "its answer is over {} bytes", limit);
  body += more;
  co_return;
}

}  // namespace

Task<Response> forward(Request& request, std::shared_ptr<sys::Duplex> origin) {
  const auto forwarding = std::make_shared<Forwarding>(request, std::move(origin));
  Response response = co_await forwarding->begin();
  response.stream = [forwarding, status = response.status](const BodyWriter& write) {
    return forwarding->finish(status, write);
  };
  co_return response;
}

Task<> collect_body(Response& response, std::size_t limit) {
  const BodyWriter keep = [&response, limit](std::string_view more) {
    return append_within(response.body, more, limit);
  };
  co_await response.stream(keep);
  response.stream = nullptr;
  response.length.reset();
  response.reads_request = false;
}

}  // namespace paddock::http
